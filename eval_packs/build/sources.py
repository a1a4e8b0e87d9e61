"""Reads rows from a local folder or from this package. No source falls back on another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from eval_packs.pack.files import Source, is_pack
from eval_packs.pack.rows import Row, read_rows
from eval_packs.pack.tasks import TASKS, StandIn, Task, tasks_in
from prism_core.errors import PrismError

_EMBEDDED = Path(__file__).parent.with_name("public_dev")
_SUFFIXES = (".jsonl", ".parquet")


@dataclass(frozen=True)
class Supply:
    """A source's rows, read only as they are asked for."""

    source: Source
    rows: Iterator[Row]
    further: dict[str, Iterator[Row]] = field(default_factory=dict)
    """Its other splits, by name."""


def embedded(task: Task) -> Supply:
    path = _EMBEDDED / f"{task.local}.jsonl"
    source = Source(origin="embedded", name=path.name, labels="model-labelled")
    return Supply(source, read_rows(path))


class Folder:
    """Finds source files by name, at any depth. They must have the upstream columns."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise PrismError(f"{path} is not a folder. --from takes a folder of benchmark files.")
        self.path = path
        self._files = sorted(file for file in path.rglob("*") if file.suffix in _SUFFIXES)

    def lacks(self, group: str) -> bool:
        """Returns whether the group needs source files and the folder has none of them."""
        tasks = tasks_in([group])
        names = [task.local for task in tasks] + [t.stand_in.local for t in tasks if t.stand_in]
        return bool(names) and not any(map(self._splits, names))

    def supply(self, task: Task) -> Supply:
        stand_in = self._stand_in(task)
        name = stand_in.local if stand_in else task.local
        splits = self._splits(name)
        path = self._only(name, splits)
        source = Source(
            origin="local",
            name=path.name,
            labels="as supplied",
            stands_in_for=stand_in.replaces if stand_in else None,
        )
        recast = stand_in.recast if stand_in else iter
        others = [self._only(stem, splits) for stem in sorted({f.stem for f in splits} - {name})]
        further = {file.name: recast(read_rows(file)) for file in others}
        return Supply(source, recast(read_rows(path)), further)

    def _stand_in(self, task: Task) -> StandIn | None:
        """Returns the task's stand-in, unless the folder has any file of the real source."""
        stand_in = task.stand_in
        if stand_in is None or not self._splits(stand_in.local):
            return None
        replaced = (t for t in TASKS if t.stand_in and t.stand_in.replaces == stand_in.replaces)
        return None if any(self._splits(each.local) for each in replaced) else stand_in

    def _splits(self, name: str) -> list[Path]:
        """Returns the files named `<name>.*`, except those inside a pack that was built earlier."""
        named = (file for file in self._files if file.name.startswith(f"{name}."))
        return [file for file in named if not any(map(is_pack, file.parents[1:3]))]

    def _only(self, name: str, splits: Sequence[Path]) -> Path:
        found = [file for file in splits if file.stem == name]
        if not found:
            raise PrismError(f"There is no {name}.jsonl or {name}.parquet under {self.path}.")
        if len(found) > 1:
            raise PrismError(
                f"More than one file could be {name}: {' and '.join(map(str, found))}. "
                "Keep one, or point --from at a narrower folder."
            )
        return found[0]
