"""Builds a pack: reads each task's source, chooses its rows, and writes all the files or none.

A public pack takes the first rows of each source. A private pack draws from the other rows by seed.
"""

import heapq
import hmac
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path

from eval_packs.build.hub import Hub
from eval_packs.build.sources import Folder, Supply, embedded
from eval_packs.pack.columns import BadRow
from eval_packs.pack.files import MAX_ROWS, Contents, Pack, Tier, check_replaceable, write_pack
from eval_packs.pack.items import Item, fingerprint
from eval_packs.pack.rows import Row
from eval_packs.pack.tasks import GROUPS, Task, tasks_in
from prism_core.errors import PrismError

SCAN_ROWS = 20_000
"""The most that is read of any one split."""

_LABELS = ("label", "answer", "answerKey")

_DEMOS, _RAG = "g5/helmet_demos.jsonl", "g5/helmet_rag.jsonl"


class Sampler:
    """Chooses rows in one pass over a source. Call `first`, then `draw`."""

    def __init__(self, task: Task, supply: Supply, *, excluded: Iterable[Item] = ()) -> None:
        self.task, self.supply = task, supply
        self.passed_over = 0
        """Rows that `draw` could not use, for want of a label or a sound question."""
        self._numbers = count()
        self._rows = islice(supply.rows, SCAN_ROWS)
        self._seen = set(map(fingerprint, excluded))

    def first(self, rows: int) -> list[Item]:
        """Returns the first distinct rows. G2 keeps repeats too, as other harnesses score them."""
        read = (self.task.columns.read(next(self._numbers), row) for row in self._rows)
        usable = (item for item in read if item is not None)
        kept = (item for item in usable if self._is_new(item) or self.task.group == "g2")
        return list(islice(kept, rows))

    def draw(self, rows: int, seed: bytes) -> list[Item]:
        """Returns the rows of lowest HMAC in that order, so any prefix is a uniform draw too."""
        further = (islice(split, SCAN_ROWS) for split in self.supply.further.values())
        pool = filter(self._is_new, self._labelled(chain(self._rows, *further)))
        salt = self.task.file.encode()
        return heapq.nsmallest(
            rows, pool, key=lambda item: hmac.digest(seed, salt + fingerprint(item), "sha256")
        )

    def _labelled(self, rows: Iterable[Row]) -> Iterator[Item]:
        """Yields the usable rows. It skips bad rows from the Hub, which nobody here can fix."""
        for row in rows:
            try:
                item = self.task.columns.read(next(self._numbers), row)
            except BadRow:
                if self.supply.source.origin != "hub" and not _is_unlabelled(row):
                    raise
                self.passed_over += 1
            else:
                if item is not None:
                    yield item

    def _is_new(self, item: Item) -> bool:
        content = fingerprint(item)
        is_new = content not in self._seen
        self._seen.add(content)
        return is_new


def _is_unlabelled(row: Row) -> bool:
    """Returns whether the publisher withheld the row's answer, as in many test splits."""
    return any(row.values[name] in ("", -1, None) for name in _LABELS if name in row.values)


def build_pack(
    out: Path,
    *,
    tier: Tier,
    source_dir: Path | None = None,
    groups: Sequence[str] | None = None,
    rows: int | None = None,
    seed: bytes | None = None,
    progress: Callable[[str], None] | None = None,
) -> Pack:
    """Write a pack at `out`, which must be new, empty, or a pack to replace.

    A public file is its source's first `rows` rows or all it has; by default, the task's own
    number. A private file is as many of the others, drawn by `seed`.
    Raises PrismError, and leaves `out` as it was, if any source is missing or any row is bad.
    """
    _check_options(tier, source_dir, rows, seed)
    say = progress or (lambda _: None)
    try:
        out = out.absolute()  # the swap may replace the working directory itself
        folder = None if source_dir is None else Folder(source_dir)
        groups = _groups_on_offer(folder, say) if groups is None else groups
        if not groups:
            raise PrismError(f"A pack needs at least one group. Choose from: {', '.join(GROUPS)}.")
        tasks = tasks_in(groups)
        check_replaceable(out)  # before any download, and again before the swap
        supply = embedded if tier == "public_dev" else (folder or Hub()).supply
        files: dict[str, Contents] = {}
        for task in tasks:
            say(f"reading the source of {task.file}")
            shown = files[_DEMOS].items if task.file == _RAG else ()
            taken = _take(task, supply(task), rows or task.rows, seed, excluded=shown)
            for name, contents in taken.items():
                say(f"{name}: {contents.describe()}")
            files |= taken
        write_pack(out, tier, groups, files)
    except OSError as error:
        raise PrismError(f"Cannot build a pack at {out}: {error}.") from error
    return Pack.open(out)


def _check_options(
    tier: Tier, source_dir: Path | None, rows: int | None, seed: bytes | None
) -> None:
    if tier == "public_dev" and source_dir is not None:
        raise PrismError("public_dev has its own rows. Use --tier public to build with --from.")
    if tier == "private" and not seed:
        raise PrismError("A private pack needs a seed to draw its rows by.")
    if tier != "private" and seed is not None:
        raise PrismError(f"A {tier} pack takes the first rows of each source, and so no seed.")
    if rows is not None and not 1 <= rows <= MAX_ROWS:
        raise PrismError(f"--rows must be between 1 and {MAX_ROWS}, not {rows}.")


def _groups_on_offer(folder: Folder | None, say: Callable[[str], None]) -> Sequence[str]:
    if folder is None:
        return GROUPS
    groups = [group for group in GROUPS if not folder.lacks(group)]
    if not tasks_in(groups):
        raise PrismError(f"There is no source file, such as piqa.jsonl, under {folder.path}.")
    if lacking := [group for group in GROUPS if group not in groups]:
        say(f"leaving out {' and '.join(lacking)}: no source file under {folder.path}")
    return groups


def _take(
    task: Task, supply: Supply, rows: int, seed: bytes | None, *, excluded: Iterable[Item]
) -> dict[str, Contents]:
    source, sampler = supply.source, Sampler(task, supply, excluded=excluded)
    public = sampler.first(rows)
    if not public:
        raise PrismError(f"{source.name} has no rows for {task.name}.")
    if seed is None:
        return {task.file: Contents(source, public)}
    if task.privacy == "public":
        return {task.file: Contents(source, public, "keeps the public rows, which are not scored")}

    drawn = sampler.draw(rows, seed)
    if task.privacy == "drawn_if_spare" and len(drawn) < len(public):
        return {task.file: Contents(source, public, "keeps the public rows, having too few others")}
    if not drawn:
        raise PrismError(
            f"{source.name} has no labelled row beyond the {len(public)} public ones to draw a "
            f"private {task.name} from. Lower --rows, or add a split such as "
            f"{Path(source.name).stem if source.origin == 'local' else task.local}.train.jsonl."
        )
    pool = source.model_copy(update={"further": list(supply.further) or None})
    unusable = sampler.passed_over
    note = f"passed over {unusable} unlabelled or bad rows" if unusable else None
    files = {task.file: Contents(pool, drawn, note)}
    if task.privacy == "drawn_and_public":
        files[task.public_file] = Contents(source, public)
    return files
