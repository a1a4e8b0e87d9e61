"""Judges paired losses: the mean difference, its 95% interval, and what pay would make of it.

Both runs of a pair share a seed and so a data order, which takes much of the luck out of their
difference. What is left varies from seed to seed, and Student's t bounds its mean. The interval
says nothing of another text, or of another size of model.
"""

import functools
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

CONFIDENCE = 0.95
MAX_SEEDS = 100
Verdict = Literal["better", "worse", "tie", "undecided"]
Interval = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Difference:
    """B's held-out loss less A's, in bits a byte, so that a negative one favours B."""

    verdict: Verdict
    mean: float
    interval: Interval | None
    """None for one seed."""
    margin: float
    """The loss margin that decides pay, in bits a byte at these losses."""
    mean_a: float
    mean_b: float
    seeds: int
    seeds_needed: int | None
    """For `undecided`, how many seeds would decide if the mean and the spread stayed the same."""

    @property
    def headline(self) -> str:
        return {
            "better": "B is better than A",
            "worse": "B is worse than A",
            "tie": "A and B tie",
            "undecided": "Not enough seeds to tell",
        }[self.verdict]

    @property
    def figures(self) -> str:
        mean = f"B - A = {self.mean:+.4f} bits a byte ({self.mean / self.mean_a:+.2%})"
        if self.interval is None:
            return f"{mean}, from one seed"
        low, high = self.interval
        return f"{mean}, 95% interval {low:+.4f} to {high:+.4f}, from {self.seeds} seeds"

    @property
    def explanation(self) -> str:
        if self.interval is None:
            return (
                "One seed shows that both train, and can hint at a large gap. It cannot show how "
                "much of the gap is luck, so it gives no interval. Use at least 3."
            )
        low, high = self.interval
        lower = "B" if self.mean < 0 else "A"
        margin = f"the margin that decides pay ({self.margin:.4f} here)"
        if self.verdict == "tie":
            lean = f"{lower}'s loss is reliably lower, but the" if low * high > 0 else "The"
            return f"{lean} whole interval is within {margin}, so the benchmarks would decide."
        if self.verdict == "undecided":
            needed = f"about {self.seeds_needed}" if self.seeds_needed else f"over {MAX_SEEDS}"
            return (
                f"The interval holds both zero and a gap wider than {margin}. At this spread it "
                f"would take {needed} seeds."
            )
        if min(abs(low), abs(high)) > self.margin:
            return f"The whole interval is beyond {margin}, so such a gap would put {lower} first."
        return f"The gap may be within {margin}, and the benchmarks would then decide."


def judge(losses: Sequence[tuple[float, float]], loss_margin: float) -> Difference:
    """Judges A's and B's loss under each seed. `loss_margin` is a fraction of the lower loss."""
    mean_a, mean_b = map(statistics.fmean, zip(*losses, strict=True))
    gaps, margin = [b - a for a, b in losses], loss_margin * min(mean_a, mean_b)
    mean, seeds = statistics.fmean(gaps), len(gaps)
    verdict: Verdict = "undecided"
    interval = needed = None
    if seeds > 1:
        spread = statistics.stdev(gaps)
        interval = _interval(mean, spread, seeds)
        if (verdict := _verdict(interval, margin)) == "undecided":
            more = range(seeds + 1, MAX_SEEDS + 1)
            enough = (n for n in more if _verdict(_interval(mean, spread, n), margin) != verdict)
            needed = next(enough, None)
    return Difference(
        verdict=verdict,
        mean=mean,
        interval=interval,
        margin=margin,
        mean_a=mean_a,
        mean_b=mean_b,
        seeds=seeds,
        seeds_needed=needed,
    )


def _interval(mean: float, spread: float, seeds: int) -> Interval:
    reach = student_t(seeds - 1) * spread / math.sqrt(seeds)
    return mean - reach, mean + reach


def _verdict(interval: Interval, margin: float) -> Verdict:
    low, high = interval
    if -margin <= low and high <= margin:
        return "tie"
    return "better" if high < 0 else "worse" if low > 0 else "undecided"


@functools.cache
def student_t(degrees: int) -> float:
    """Returns the bound that Student's t stays within, on either side, 95% of the time.

    With t = sqrt(degrees) * tan(angle), the density of the angle is in proportion to
    cos(angle) ** (degrees - 1). That is summed in thin slices, to about six figures.
    """
    slices = 4096
    width = math.pi / 2 / slices
    masses = [math.cos((n + 0.5) * width) ** (degrees - 1) for n in range(slices)]
    wanted = CONFIDENCE * sum(masses)
    n, held = next(each for each in enumerate(itertools.accumulate(masses)) if each[1] >= wanted)
    return math.sqrt(degrees) * math.tan((n + 1 - (held - wanted) / masses[n]) * width)
