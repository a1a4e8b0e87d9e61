"""Tables and plots for an asset's metadata."""

import base64
import io
import itertools
from collections.abc import Iterable, Sequence

import dagster as dg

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
