"""Draws a comparison as SVG: each seed's two losses, and their differences beside the margin."""

import html
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from prism_services.kit.verdict import Difference

WIDTH, TOP, ROW, PANEL = 900, 150, 28, 340
BLUE, ORANGE, INK, GREY, GRID, BAND = "#0072b2", "#d55e00", "#222", "#666", "#ddd", "#e3f1e6"
MAX_NAME_CHARS = 48


@dataclass(frozen=True)
class Axis:
    left: int
    values: Sequence[float]
    """What has to fit on the axis."""

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = min(self.values), max(self.values)
        room = max(0.1 * (high - low), 0.001)
        return low - room, high + room

    def x(self, value: float) -> float:
        low, high = self.bounds
        return round(self.left + PANEL * (value - low) / (high - low), 1)

    def draw(self, title: str, bottom: float) -> Iterator[str]:
        low, high = self.bounds
        power = 10 ** math.floor(math.log10((high - low) / 6))
        step = next(n * power for n in (1, 2, 5, 10) if (high - low) / (n * power) <= 6)
        for n in range(math.ceil(low / step), math.floor(high / step) + 1):
            yield _line(x := self.x(n * step), TOP, x, bottom, GRID)
            yield _text(x, bottom + 18, f"{n * step:.6g}", anchor="middle", colour=GREY)
        yield _text(self.left + PANEL / 2, bottom + 40, title, anchor="middle")


def draw(
    names: Sequence[str], losses: Mapping[int, tuple[float, float]], difference: Difference
) -> str:
    """Returns the plot. `losses` holds A's and B's loss by seed."""
    rows = {f"seed {seed}"[:24]: pair for seed, pair in losses.items()}
    rows["mean"] = difference.mean_a, difference.mean_b
    bottom, margin = TOP + ROW * len(rows), difference.margin
    loss = Axis(150, [each for pair in rows.values() for each in pair])
    gaps = [b - a for a, b in rows.values()]
    gap = Axis(535, [*gaps, -margin, margin, *(difference.interval or ())])
    parts = [
        f'<rect width="{WIDTH}" height="{bottom + 60}" fill="white"/>',
        _text(24, 36, difference.headline, size=20),
        _text(24, 60, difference.figures),
        _ring(30, 86),
        _text(44, 90, f"A: {_short(names[0])}"),
        _dot(30, 108, ORANGE),
        _text(44, 112, f"B: {_short(names[1])}"),
        f'<rect x="535" y="79" width="20" height="14" fill="{BAND}"/>',
        _text(563, 90, "Within the margin that decides pay"),
        f'<rect x="{gap.x(-margin)}" y="{TOP}" width="{gap.x(margin) - gap.x(-margin):.1f}" '
        f'height="{bottom - TOP}" fill="{BAND}"/>',
        *loss.draw("Held-out bits a byte (lower is better)", bottom),
        *gap.draw("B - A, in bits a byte", bottom),
        _line(gap.x(0), TOP, gap.x(0), bottom, GREY),
        _text(gap.left, TOP - 8, "← B is better", colour=GREY),
        _text(gap.left + PANEL, TOP - 8, "B is worse →", anchor="end", colour=GREY),
    ]
    for row, (label, (a, b)) in enumerate(rows.items()):
        y = TOP + ROW * (row + 0.5)
        parts += [
            _text(loss.left - 12, y + 4, label, anchor="end"),
            _line(loss.x(a), y, loss.x(b), y, GREY),
            _ring(loss.x(a), y),
            _dot(loss.x(b), y, ORANGE),
            _dot(gap.x(b - a), y, INK if label == "mean" else GREY),
        ]
    if difference.interval:
        low, high, y = *map(gap.x, difference.interval), bottom - ROW / 2
        parts += [
            _line(low, y, high, y, INK),
            *(_line(x, y - 7, x, y + 7, INK) for x in (low, high)),
        ]
        parts += [_line(535, 108, 555, 108, INK), _text(563, 112, "95% interval of the mean")]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 60}" role="img" '
        f'font-family="sans-serif"><title>{difference.headline}</title>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _short(name: str) -> str:
    shown = "".join(each if each.isprintable() else "?" for each in name)
    return shown if len(shown) <= MAX_NAME_CHARS else f"…{shown[-MAX_NAME_CHARS:]}"


def _text(
    x: float, y: float, text: str, *, anchor: str = "start", colour: str = INK, size: int = 13
) -> str:
    style = f'text-anchor="{anchor}" fill="{colour}" font-size="{size}"'
    return f'<text x="{x}" y="{y}" {style}>{html.escape(text)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="{colour}"/>'


def _dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>'


def _ring(x: float, y: float) -> str:
    """A's mark is hollow, so that B's shows inside it when the losses are equal."""
    return f'<circle cx="{x}" cy="{y}" r="6.5" fill="white" stroke="{BLUE}" stroke-width="2"/>'
