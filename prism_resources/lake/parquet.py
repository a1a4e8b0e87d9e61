"""Stores a view as Parquet: a loose file for each part, which compaction moves to `merged/`.

A part is the rows that are written together, such as one run's items. Three rules let readers go
without a lock, and show every row once after a crash at any step. A loose part hides the merged
rows of the same name. A part never moves from one merged file to another. A loose file is removed
only after its rows are merged, and readers open the loose files first.

A view that is copied from the store has no loose files, as `replace` writes straight to `merged/`.
If it has the loose file `WHOLE`, as release 317aa86 left it, that file is all of the view.
"""

import contextlib
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq
from filelock import FileLock

from prism_resources.files import atomic_path

FORMAT = "2"
PART = "_part"
"""The column that names a row's part. The files have this column, and the views do not."""
WHOLE = "all"
GROUP_ROWS, MERGED_ROWS = 120_000, 2_000_000


@dataclass(frozen=True)
class Folder:
    path: Path
    columns: pa.Schema

    @property
    def schema(self) -> pa.Schema:
        stored = self.columns.append(pa.field(PART, pa.string()))
        return stored.with_metadata({"prism_lake_format": FORMAT})

    def file(self, part: str) -> Path:
        return self.path / f"{part}.parquet"

    def loose(self) -> list[str]:
        return sorted(path.stem for path in self.path.glob("*.parquet"))

    def merged(self) -> list[Path]:
        """Returns the merged files by counting up, as a listing may skip a file being replaced."""
        return list(itertools.takewhile(Path.exists, map(self._merged_file, itertools.count())))

    def files(self) -> list[Path]:
        return [*map(self.file, self.loose()), *self.merged()]

    def dataset(self, contents: Iterable[pa.Buffer]) -> pyarrow.dataset.Dataset:
        parquet = pyarrow.dataset.ParquetFileFormat()
        fragments = [parquet.make_fragment(each) for each in contents]
        return pyarrow.dataset.FileSystemDataset(fragments, self.schema, parquet)

    def snapshot(self) -> tuple[pyarrow.dataset.Dataset, list[str]]:
        """Returns the files as they are now, and the parts whose merged rows must be left out."""
        loose = {}
        for part in self.loose():
            with contextlib.suppress(FileNotFoundError):  # merged since it was listed
                loose[part] = mapped(self.file(part))
        merged = [] if WHOLE in loose else [mapped(path) for path in self.merged()]
        return self.dataset([*merged, *loose.values()]), list(loose) if merged else []

    def read(self, path: Path) -> Iterator[pa.Table]:
        """Yields a file's row groups, with nulls for the columns that an older file lacks."""
        if path.exists():
            for group in next(self.dataset([mapped(path)]).get_fragments()).split_by_row_group():
                yield group.to_table(schema=self.schema)

    def write(self, path: Path, tables: Iterable[pa.Table], parts: Iterable[str] = ()) -> int:
        """Replaces a file by rename, and returns its number of rows."""
        count, schema = 0, self.schema
        with contextlib.ExitStack() as held, atomic_path(path) as partial:
            with pq.ParquetWriter(partial, schema, compression="zstd") as writer:
                writer.add_key_value_metadata({"parts": json.dumps(sorted(parts))})
                for table in _regrouped(tables):
                    writer.write_table(table)
                    count += table.num_rows
            held.enter_context(self._renaming())  # until the rename is done
        return count

    def set_aside_damaged(self, *, read_rows: bool = False) -> list[Path]:
        """Renames each file that cannot be read. Returns the new names, and any lost file's.

        An empty file takes a merged one's place, because those are found by counting up.
        """
        numbers = {int(path.stem) for path in self.path.glob(f"merged/{'[0-9]' * 6}.parquet")}
        found = [self._merged_file(n) for n in range(max(numbers, default=0)) if n not in numbers]
        for path in found:
            self.write(path, [])
        for path in self.damaged(read_rows=read_rows):
            found.append(path.replace(path.with_suffix(".damaged")))
            if path.parent != self.path:
                self.write(path, [])
        return found

    def damaged(self, *, read_rows: bool = False) -> Iterator[Path]:
        """Yields each file whose footer cannot be read or, with `read_rows`, any of its rows."""
        for path in self.files():
            with contextlib.suppress(FileNotFoundError):  # merged since it was listed
                content = mapped(path)
                try:
                    file = pq.ParquetFile(content)
                    for group in range(file.num_row_groups if read_rows else 0):
                        file.read_row_group(group).validate(full=True)
                except (pa.ArrowInvalid, OSError):
                    yield path

    def held(self) -> dict[Path, list[str]]:
        """Returns the parts that each merged file is the home of."""
        return {
            path: json.loads(pq.read_metadata(mapped(path)).metadata[b"parts"])
            for path in self.merged()
        }

    def replace(
        self,
        parts: Iterable[str],
        tables_of: Callable[[Sequence[str]], Iterable[pa.Table]],
        parts_a_file: int,
    ) -> None:
        """Rewrites the merged files that hold these parts, and no others.

        `tables_of` gives the rows of some parts, with the column `PART`. A new part goes to the
        first file with room. Only one process may do this at a time.
        """
        held = defaultdict(list, self.held())
        homes = {part: path for path, names in held.items() for part in names}
        files = map(self._merged_file, itertools.count())
        room = (path for path in files for _ in range(parts_a_file - len(held[path])))
        plan = defaultdict(list)
        for part in parts:
            plan[homes.get(part) or next(room)].append(part)
        for path, changed in sorted(plan.items()):
            old = self.read(path) if set(held[path]).difference(changed) else ()
            kept = (table.filter(~pc.field(PART).isin(changed)) for table in old)
            self.write(path, itertools.chain(kept, tables_of(changed)), {*held[path], *changed})
        self.file(WHOLE).unlink(missing_ok=True)

    def compact(self, parts: Iterable[str]) -> None:
        """Merges these loose parts. Only one process may do so at a time."""
        merged = self.merged()
        held = self.held()
        homes = {part: path for path, names in held.items() for part in names}
        last = len(merged) - 1
        rows = pq.read_metadata(merged[-1]).num_rows if merged else MERGED_ROWS
        plan = defaultdict(list)
        for part in parts:
            if part not in homes:
                if rows >= MERGED_ROWS:
                    last, rows = last + 1, 0
                homes[part] = self._merged_file(last)
                rows += pq.read_metadata(mapped(self.file(part))).num_rows
            plan[homes[part]].append(part)
        for path in sorted(plan):
            self._merge(path, held.get(path, []), plan[path])

    def _merge(self, path: Path, held: list[str], parts: list[str]) -> None:
        contents = {part: self.file(part).read_bytes() for part in parts}
        kept = (table.filter(~pc.field(PART).isin(parts)) for table in self.read(path))
        added = (self._tagged(part, content) for part, content in contents.items())
        self.write(path, itertools.chain(kept, added), {*held, *parts})
        for part, content in contents.items():
            with self._renaming():
                if self.file(part).read_bytes() == content:  # or else regraded meanwhile
                    self.file(part).unlink()

    def _tagged(self, part: str, content: bytes) -> pa.Table:
        table = self.dataset([pa.py_buffer(content)]).to_table(columns=self.columns.names)
        return table.append_column(PART, pa.repeat(part, table.num_rows))

    def _merged_file(self, number: int) -> Path:
        return self.path / f"merged/{number:06}.parquet"

    def _renaming(self) -> FileLock:
        """Returns the lock that writers hold while they rename or remove a file."""
        return FileLock(self.path / ".lock")


def mapped(path: Path) -> pa.Buffer:
    """Maps a file's bytes through one descriptor.

    Given a path, DuckDB opens it more than once, and a rename in between would pair one version's
    footer with another's pages.
    """
    with pa.memory_map(str(path)) as file:
        return file.read_buffer()


def version(path: Path) -> str | None:
    """Returns a text that changes when a file is replaced or written to, or None if it is gone."""
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    return f"{found.st_ino:x}-{found.st_mtime_ns:x}-{found.st_size:x}"


def _regrouped(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Joins small tables, because small row groups are as slow to read as small files."""
    waiting, rows = [], 0
    for table in tables:
        waiting.append(table)
        rows += table.num_rows
        if rows >= GROUP_ROWS:
            yield pa.concat_tables(waiting)
            waiting, rows = [], 0
    if rows:
        yield pa.concat_tables(waiting)
