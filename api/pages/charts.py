"""Lays out charts in percent of their width and height, so that their text never shrinks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

MAX_POINTS = 400
STEPS = (1, 2, 5, 10)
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


@dataclass(frozen=True)
class Curve:
    x: Axis
    y: Axis
    points: list[tuple[float, float]]
    left_out: int


def curve_of(reported: Sequence[tuple[float, float | None]]) -> Curve | None:
    """Returns a curve, thinned so that its peaks remain, or None for fewer than two points."""
    points = [(x, y) for x, y in reported if y is not None and max(abs(x), abs(y)) < LARGEST]
    left_out = len(reported) - len(points)
    if len(points) < 2:
        return None
    size = math.ceil(len(points) / MAX_POINTS)
    inner = points[1:-1]
    peaks = (max(inner[i : i + size], key=lambda p: p[1]) for i in range(0, len(inner), size))
    shown = [points[0], *peaks, points[-1]]
    return Curve(
        Axis.around(x for x, _ in shown), Axis.around(y for _, y in shown), shown, left_out
    )
