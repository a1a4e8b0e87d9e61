"""Builds a pack: reads each task's source, chooses its rows, and writes all the files or none.

A public pack takes the first rows of each source. A private pack draws from the other rows by seed.

The draw leaves out any row whose content equals a public or an earlier row's, whatever its case,
spacing, label or order of choices. A small pool is taken whole, and so is the same in every round.
The public side is only this build's own `rows`, so a private pack with fewer rows than a published
public pack can draw some of that pack's rows.
"""

import heapq
import hmac
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
        """The unlabelled or bad rows that the last `first` or `draw` met."""
        self._sound = self._bad = 0
        self._first_fault = ""
        self._numbers = count()
        self._rows = islice(supply.rows, SCAN_ROWS)
        self._seen = set(map(fingerprint, excluded))

    def first(self, rows: int) -> list[Item]:
        """Returns the first distinct rows. G2 keeps repeats too, as other harnesses score them."""
        usable = self._usable(self._rows, may_lack_labels=False)
        kept = (item for item in usable if self._is_new(item) or self.task.group == "g2")
        items = list(islice(kept, rows))
        self._check_mostly_sound()
        return items

    def draw(self, rows: int, seed: bytes) -> list[Item]:
        """Returns the rows of lowest HMAC in that order, so any prefix is a uniform draw too."""
        further = (islice(split, SCAN_ROWS) for split in self.supply.further.values())
        pool = filter(self._is_new, self._usable(chain(self._rows, *further), may_lack_labels=True))
        salt = self.task.file.encode()
        items = heapq.nsmallest(
            rows, pool, key=lambda item: hmac.digest(seed, salt + fingerprint(item), "sha256")
        )
        self._check_mostly_sound()
        return items

    def _usable(self, rows: Iterable[Row], *, may_lack_labels: bool) -> Iterator[Item]:
        """Yields the usable rows. It skips bad rows from the Hub, which nobody here can fix."""
        self.passed_over = self._sound = self._bad = 0
        self._first_fault = ""
        for row in rows:
            try:
                item = self.task.columns.read(next(self._numbers), row)
            except BadRow as fault:
                if not (may_lack_labels and _is_unlabelled(row)):
                    if self.supply.source.origin != "hub":
                        raise
                    self._bad += 1
                    self._first_fault = self._first_fault or str(fault)
                self.passed_over += 1
            else:
                self._sound += 1
                if item is not None:
                    yield item

    def _check_mostly_sound(self) -> None:
        if self._bad > self._sound:
            raise PrismError(
                f"{self._bad} of the {self._bad + self._sound} rows read from "
                f"{self.supply.source.name} are bad, so its layout may have changed. "
                f"The first is {self._first_fault}"
            )

    def note(self) -> str | None:
        """Returns what the manifest says of the rows that were passed over, if any were."""
        skipped = self.passed_over
        return f"passed over {skipped} unlabelled or bad rows" if skipped else None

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
    commits: Mapping[str, str] | None = None,
    progress: Callable[[str], None] | None = None,
) -> Pack:
    """Write a pack at `out`, which must be new, empty, or a pack to replace.

    A public file is its source's first `rows` rows or all it has; by default, the task's own
    number. A private file is as many of the others, drawn by `seed`. A repository on the Hub is
    read at its entry in `commits`, or else at its newest commit.
    Raises PrismError, and leaves `out` as it was, if a source is missing, a local row is bad, or
    most rows of a source on the Hub are.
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
        supply = embedded if tier == "public_dev" else (folder or Hub(commits or {})).supply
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
    public_file = Contents(source, public, sampler.note())
    if seed is None:
        return {task.file: public_file}
    if task.privacy == "public":
        return {task.file: _kept(public_file, "which are not scored")}

    drawn = sampler.draw(rows, seed)
    if task.privacy == "drawn_if_spare" and len(drawn) < len(public):
        return {task.file: _kept(public_file, "having too few others")}
    if not drawn:
        raise PrismError(
            f"{source.name} has no labelled row beyond the {len(public)} public ones to draw a "
            f"private {task.name} from. Lower --rows, or add a split such as "
            f"{Path(source.name).stem if source.origin == 'local' else task.local}.train.jsonl."
        )
    pool = source.model_copy(update={"further": list(supply.further) or None})
    files = {task.file: Contents(pool, drawn, sampler.note())}
    if task.privacy == "drawn_and_public":
        files[task.public_file] = public_file
    return files


def _kept(public: Contents, why: str) -> Contents:
    note = "; ".join(filter(None, [f"keeps the public rows, {why}", public.note]))
    return Contents(public.source, public.items, note)
