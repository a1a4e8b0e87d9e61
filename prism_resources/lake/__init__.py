"""The lake: a copy of the results for analysts, as Parquet files and one DuckDB file.

A refresh writes each new file beside the old one and renames it into place. A reader therefore
takes no lock and sees a whole file, old or new, even if the writer crashes. Two views may be from
different refreshes. Read `views.py` first, for the columns, and then `Lake`, below.
"""

import contextlib
import hashlib
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from prism_core.errors import PrismError
from prism_core.submission import Json
from prism_resources.lake.database import connect, write_database
from prism_resources.lake.parquet import PART, WHOLE, Folder, version
from prism_resources.lake.result import Result, distinct_names
from prism_resources.lake.views import VIEWS

__all__ = ["ITEMS", "VIEWS", "Lake"]

ITEMS = "run_items"
"""The view that is written a run at a time, and compacted."""


@dataclass(frozen=True)
class Lake:
    """A lake's folder. Any process may `write` and `query`; the rest needs a single caller."""

    root: Path

    @property
    def database(self) -> Path:
        return self.root / "prism.duckdb"

    def folder(self, view: str) -> Folder:
        return Folder(self.root / view, VIEWS[view].schema)

    def write(self, view: str, rows: Iterable[Json], *, part: str = WHOLE) -> int:
        """Replaces one part of a view, by rename. Only the view's declared columns are kept."""
        folder = self.folder(view)
        return folder.write(folder.file(part), _tables(rows, folder.schema))

    def refresh(
        self,
        view: str,
        keys: Iterable[str],
        rows_of: Callable[[Sequence[str]], Iterable[tuple[str, Json]]],
        *,
        keys_a_file: int,
    ) -> None:
        """Replaces the rows that belong to these keys. `rows_of` pairs each row with its key."""
        folder = self.folder(view)

        def tables_of(some: Sequence[str]) -> Iterator[pa.Table]:
            return _tables(({**row, PART: key} for key, row in rows_of(some)), folder.schema)

        folder.replace(keys, tables_of, keys_a_file)

    def keys(self, view: str) -> list[str]:
        """Returns every key that a view has been refreshed with."""
        return [key for keys in self.folder(view).held().values() for key in keys]

    def fingerprint(self, view: str) -> str:
        """Returns a text that changes with a view's declaration, and with any of its files."""
        versions = [VIEWS[view].digest, *map(version, self.folder(view).files())]
        return hashlib.sha256(repr(versions).encode()).hexdigest()

    def move(self, view: str, part: str, to: "Lake", *, replace: bool) -> None:
        """Moves an unmerged part to another lake. Without `replace`, a version there is kept."""
        source, target = self.folder(view).file(part), to.folder(view).file(part)
        target.parent.mkdir(parents=True, exist_ok=True)
        if replace:
            source.replace(target)
            return
        with contextlib.suppress(FileExistsError):
            os.link(source, target)
        source.unlink()

    def write_database(self) -> dict[str, int]:
        """Renews the `.duckdb` file from the merged files, and counts each view's rows."""
        return write_database(self.database, {view: self.folder(view).merged() for view in VIEWS})

    def query(self, sql: str, parameters: Sequence[object] = ()) -> pa.Table:
        """Runs SQL in which each `?` takes a parameter. Raises PrismError with DuckDB's reason."""
        with self._connected() as db:
            if (relation := db.sql(sql, params=parameters or None)) is None:
                return pa.table({})
            return relation.to_arrow_table().rename_columns(distinct_names(relation.columns))

    @contextlib.contextmanager
    def result(self, sql: str, parameters: Sequence[object] = ()) -> Iterator[Result]:
        """Runs SQL as `query` does, and yields its result for export."""
        if re.search(r"[\ud800-\udfff]", sql):
            raise PrismError("the query is not UTF-8 text")
        with self._connected() as db:
            yield Result(db, db.sql(sql, params=parameters or None))

    @contextlib.contextmanager
    def _connected(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with connect() as db:
            try:
                for view in VIEWS:
                    self._relation(db, view).create_view(view)
                yield db
            except (duckdb.Error, pa.ArrowException) as error:
                damaged = (path for view in VIEWS for path in self.folder(view).damaged())
                notes = (f"{path} is damaged. The next refresh sets it aside." for path in damaged)
                raise PrismError("\n".join([str(error), *notes])) from None

    def _relation(self, db: duckdb.DuckDBPyConnection, view: str) -> duckdb.DuckDBPyRelation:
        dataset, hidden = self.folder(view).snapshot()
        rows = db.from_arrow(dataset)
        if hidden:
            part = duckdb.SQLExpression(f"coalesce({PART}, '')")
            rows = rows.filter(part.isnotin(*map(duckdb.ConstantExpression, hidden)))
        return rows.project(", ".join(f'"{name}"' for name in VIEWS[view].columns))


def _tables(rows: Iterable[Json], schema: pa.Schema) -> Iterator[pa.Table]:
    names = set(schema.names)
    flat = (
        {
            k: json.dumps(v) if isinstance(v, dict | list) else v
            for k, v in row.items()
            if k in names
        }
        for row in rows
    )
    while chunk := list(itertools.islice(flat, 10_000)):
        yield pa.Table.from_pylist(chunk, schema)
