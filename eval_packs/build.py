"""Building a pack: read each task's source, render its rows, and write them all or none."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from eval_packs import sources
from eval_packs.items import Item
from eval_packs.pack import MAX_ROWS, Pack, Source, Tier, check_replaceable, write_pack
from eval_packs.rows import Row, explain
from eval_packs.tasks import GROUPS, Task, tasks_in
from prism_core.errors import PrismError

Reader = Callable[[Task, int], tuple[Source, list[Row]]]


def build_pack(
    out: Path,
    *,
    tier: Tier,
    source_dir: Path | None = None,
    groups: Sequence[str] | None = None,
    rows: int | None = None,
    progress: Callable[[str], None] | None = None,
) -> Pack:
    """Write a pack at `out`, which must be new, empty, or a pack to replace.

    Each source gives its first `rows` rows or all it has; by default, the task's own number.
    Raises PrismError, and leaves `out` as it was, if any source is missing or any row is bad.
    """
    read = _reader(tier, source_dir)
    if rows is not None and not 1 <= rows <= MAX_ROWS:
        raise PrismError(f"--rows must be between 1 and {MAX_ROWS}, not {rows}.")
    tasks = tasks_in(GROUPS if groups is None else groups)
    if not tasks:
        raise PrismError(f"A pack needs at least one group. Choose from: {', '.join(GROUPS)}.")

    try:
        out = out.absolute()  # the swap may replace the working directory itself
        check_replaceable(out)  # before any download, and again before the swap
        contents = {}
        for task in tasks:
            source, found = read(task, rows or task.rows)
            if not found:
                raise PrismError(f"{source.name} has no rows for {task.name}.")
            contents[task] = source, [_render(task, *numbered) for numbered in enumerate(found)]
            if progress:
                progress(f"{task.file}: {len(found)} rows from {source.name}")
        write_pack(out, tier, contents)
    except OSError as error:
        raise PrismError(f"Cannot build a pack at {out}: {error}.") from error
    return Pack.open(out)


def _reader(tier: Tier, source_dir: Path | None) -> Reader:
    if tier == "public":
        return sources.from_hub if source_dir is None else partial(sources.from_folder, source_dir)
    if tier != "public_dev":
        raise PrismError(f"This version cannot build a {tier!r} pack. Use public or public_dev.")
    if source_dir is not None:
        raise PrismError("public_dev has its own rows. Use --tier public to build with --from.")
    return sources.from_package


def _render(task: Task, number: int, row: Row) -> Item:
    try:
        return task.columns.model_validate(row.values).render(number)
    except ValueError as error:
        raise PrismError(f"{row.place}: not a valid {task.name} row: {explain(error)}.") from error
