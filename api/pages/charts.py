"""Lays out charts in percent of their width and height, so that their text never shrinks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

MAX_POINTS = 400
STEPS = (1, 2, 5, 10)
EARLY = 0.05
"""The part of a run that a learning curve leaves out."""
LARGEST = 1e15
"""A miner may report any number. Points beyond this size are left out, as are infinite ones."""


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float

    @classmethod
    def around(cls, values: Iterable[float]) -> "Axis":
        """Returns an axis that covers the values in about four steps between round numbers."""
        known = sorted(values) or [0.0]
        low, high = known[0], known[-1]
        rough = max(high - low, abs(high) * 1e-3, 1e-9) / 4
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * each for each in STEPS if unit * each >= rough * 0.999)
        first = math.floor(low / step)
        return cls(first * step, max(math.ceil(high / step), first + 1) * step, step)

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[float]:
        count = round((self.high - self.low) / self.step)
        return [self.low + n * self.step for n in range(count + 1)]


Point = tuple[float, float]


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: list[list[Point]]
    left_out: int = 0

    @classmethod
    def around(cls, lines: list[list[Point]], left_out: int) -> "Chart":
        xs, ys = zip(*(point for line in lines for point in line), strict=True)
        return cls(Axis.around(xs), Axis.around(ys), lines, left_out)


def curve_of(reported: Sequence[tuple[float, float | None]]) -> Chart | None:
    """Returns a chart of one line, or None for fewer than two points."""
    points = [(x, y) for x, y in reported if y is not None and max(abs(x), abs(y)) < LARGEST]
    if len(points) < 2:
        return None
    return Chart.around([_thinned(points)], len(reported) - len(points))


def learning_chart(curves: Sequence[Sequence[Point]]) -> Chart | None:
    """Returns a chart with a line for each curve, or None if no curve has two points.

    The start of training is left out, because its high loss would flatten all that follows.
    """
    lines = []
    for curve in curves:
        later = [point for point in curve if point[0] >= EARLY * curve[-1][0]]
        lines.append(list(curve) if len(later) < 3 else later)
    left_out = sum(map(len, curves)) - sum(map(len, lines))
    lines = [_thinned(line) if len(line) > 1 else [] for line in lines]
    return Chart.around(lines, left_out) if any(lines) else None


def record_chart(records: Sequence[Point], until_ms: int) -> Chart | None:
    """Returns a staircase through each record's time and value, which runs on to `until_ms`."""
    if not records:
        return None
    shown = _thinned(records) if len(records) > 1 else [*records]
    start, end = shown[0][0], max(until_ms, shown[-1][0] + 1)
    ends = [at_ms for at_ms, _ in shown[1:]] + [end]
    stairs = [(x, y) for (since, y), until in zip(shown, ends, strict=True) for x in (since, until)]
    return Chart(Axis(start, end, end - start), Axis.around(y for _, y in shown), [stairs])


def _thinned(points: Sequence[Point]) -> list[Point]:
    """Returns about `MAX_POINTS` of two or more points at most, keeping the ends and the peaks."""
    size, inner = math.ceil(len(points) / MAX_POINTS), points[1:-1]
    peaks = (max(inner[i : i + size], key=lambda p: p[1]) for i in range(0, len(inner), size))
    return [points[0], *peaks, points[-1]]
