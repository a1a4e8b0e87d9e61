"""G6 measures sample efficiency, from the learning curve of the weight snapshots.

Lower is better for every metric, so a metric that cannot be measured gets a high value. If it got
the point at which the run stopped, training less would score best.
"""

import itertools
import math
from collections.abc import Sequence

from eval_packs.grading.metrics import Metric, summarise, usable_loss
from harness.protocol.exam import CurveAnswer
from prism_core.record import Record

CE_THRESHOLD = 4.0
CHANCE_BITS_PER_BYTE = 3.6
CENSORED_TOKENS, CENSORED_BYTES = 1e15, 1e18
Line = Sequence[tuple[float, float]]


class ProbePoint(Record):
    step: int
    tokens_seen: int
    bytes_seen: int
    flops_spent: float
    spend_fraction: float
    wall_s: float
    probe_loss: float
    """Cross-entropy a token, in nats."""
    probe_bits_per_byte: float
    answered: bool


def probe_curve(answer: CurveAnswer | None, sizes: Sequence[int]) -> list[ProbePoint]:
    curve = []
    for point in answer.points if answer and sizes else []:
        losses = [usable_loss(loss) for loss in point.losses]
        losses = losses if len(losses) == len(sizes) else [None] * len(sizes)
        mean, budget = summarise(sizes, losses), point.budget
        curve.append(
            ProbePoint(
                step=budget.steps,
                tokens_seen=min(max(1, budget.tokens_seen), int(CENSORED_TOKENS)),
                bytes_seen=min(max(1, budget.bytes_seen), int(CENSORED_BYTES)),
                flops_spent=budget.flops_attested,
                spend_fraction=min(max(0.0, budget.spend_fraction), 1.0),
                wall_s=budget.wall_s,
                probe_loss=mean.bits_per_token * math.log(2),
                probe_bits_per_byte=mean.bits_per_byte,
                answered=None not in losses,
            )
        )
    return sorted(curve, key=lambda point: point.step)


def grade_curve(
    curve: Sequence[ProbePoint], *, vocab_size: int, bits_per_byte_threshold: float
) -> dict[str, Metric]:
    by_tokens = [(point.tokens_seen, point.probe_loss) for point in curve]
    by_bytes = [(point.bytes_seen, point.probe_bits_per_byte) for point in curve]
    by_spend = [(point.spend_fraction, point.probe_bits_per_byte) for point in curve]
    no_curve, unreached = "there is no learning curve", "the threshold was not reached"
    bytes_needed = _first_at(by_bytes, bits_per_byte_threshold)
    at_half, underspent = _value_at(by_spend, 0.5), "half the FLOPs cap was not reached"
    figures = {
        # In nats a token, chance per byte would be a good loss. So this takes that of guessing.
        "auc_log_tokens": (_mean_over_log(by_tokens), math.log(vocab_size), no_curve),
        "auc_log_bytes": (_mean_over_log(by_bytes), CHANCE_BITS_PER_BYTE, no_curve),
        "tokens_to_threshold": (_first_at(by_tokens, CE_THRESHOLD), CENSORED_TOKENS, unreached),
        "bytes_to_bpb_threshold": (bytes_needed, CENSORED_BYTES, unreached),
        "bpb_at_half_budget": (at_half, CHANCE_BITS_PER_BYTE, underspent),
    }
    return {
        f"org.g6.{name}": Metric(value=worst, censored=reason if curve else no_curve)
        if value is None
        else Metric(value=value)
        for name, (value, worst, reason) in figures.items()
    }


def _mean_over_log(line: Line) -> float | None:
    """Returns the mean of y over log10 of x, by the trapezoid rule."""
    steps = [
        (math.log10(x1 / x0), (y0 + y1) / 2)
        for (x0, y0), (x1, y1) in itertools.pairwise(line)
        if x1 > x0
    ]
    width = sum(step for step, _ in steps)
    return sum(step * height for step, height in steps) / width if width else None


def _first_at(line: Line, level: float) -> float | None:
    """Returns the x at which the line first comes down to `level`."""
    return _value_at([(-y, x) for x, y in line], -level)


def _value_at(line: Line, target: float) -> float | None:
    """Returns the y at which x first reaches `target`, by linear interpolation."""
    if line and line[0][0] >= target:
        return line[0][1]
    for (x0, y0), (x1, y1) in itertools.pairwise(line):
        if x1 >= target:
            return y0 + (y1 - y0) * (target - x0) / (x1 - x0)
    return None
