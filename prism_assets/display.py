"""Builds what the Dagster UI shows of an asset: its tables, its plots and its checks' results."""

import base64
import io
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from prism_core.submission import Json

Result = dg.MaterializeResult[None]
MaybeResult = Iterator[Result | dg.AssetCheckResult]
"""For an asset that may have nothing to show yet, such as the pod run of a rejected patch."""


def check_specs(
    asset: str, partitions: dg.PartitionsDefinition[str], descriptions: Mapping[str, str]
) -> list[dg.AssetCheckSpec]:
    """Declares an asset's checks, by name. Their results are kept for each partition."""
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [
            dg.AssetCheckSpec(name, asset=asset, description=text, partitions_def=partitions)
            for name, text in descriptions.items()
        ]


def with_checks(
    context: dg.AssetExecutionContext, metadata: Json, checks: Sequence[dg.AssetCheckResult]
) -> MaybeResult:
    """Yields those of an asset's result and its checks that the run selected.

    An asset that may have nothing to check is a `multi_asset` with `can_subset`. Dagster then
    shows a check without a result as skipped, where it would otherwise fail the run.
    """
    names = {key.name for key in context.selected_asset_check_keys}
    selected = [check for check in checks if check.check_name in names]
    if context.selected_asset_keys:
        yield dg.MaterializeResult(metadata=metadata, check_results=selected)
    else:
        yield from selected


def is_backfill(context: dg.AssetExecutionContext) -> bool:
    """A backfill fails unless each partition is materialised, even one that has nothing to show."""
    return "dagster/backfill" in context.run.tags


def checked(
    name: str, passed: bool, *, advice: str, warns: bool = False, **metadata: Any
) -> dg.AssetCheckResult:
    """`advice` says what to do, and is shown if the check fails."""
    return dg.AssetCheckResult(
        check_name=name,
        passed=passed,
        severity=dg.AssetCheckSeverity.WARN if warns else dg.AssetCheckSeverity.ERROR,
        description=None if passed else advice,
        metadata=metadata,
    )


MAX_ROWS = 300
Cell = str | int | float | bool | None


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> dg.TableMetadataValue:
    """Unlike Markdown, a table shows a miner's text as text. Rows past `MAX_ROWS` are cut."""
    records = [
        dg.TableRecord(dict(zip(headers, map(_rounded, row), strict=True)))
        for row in itertools.islice(rows, MAX_ROWS)
    ]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(h) for h in headers]))


def _rounded(cell: Cell) -> Cell:
    return float(f"{cell:.5g}") if isinstance(cell, float) else cell


def plot(points: Sequence[tuple[float, float]], *, x: str, y: str) -> dg.MarkdownMetadataValue:
    from matplotlib.figure import Figure

    figure, png = Figure(figsize=(5, 2.8), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    axes.plot([point[0] for point in points], [point[1] for point in points])
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.3)
    figure.savefig(png, dpi=90, format="png")
    data = base64.b64encode(png.getvalue()).decode()
    return dg.MetadataValue.md(f"![{y} by {x}](data:image/png;base64,{data})")
