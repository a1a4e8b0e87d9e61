"""G8 measures stability: spikes in the loss, and how the best learning rate moves with width."""

import itertools
import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from eval_packs.exam.questions import Size
from eval_packs.grading.metrics import Metric
from harness.protocol.trials import SMALL_BUILD, Sweep, SweepAnswer

STABILITY, SLOPE = "org.g8.mup_lr_stability", "org.g8.mup_scaling_slope"
WIDTHS = (1.0, 4.0)
LEARNING_RATES = (1e-4, 3e-4, 1e-3, 3e-3)
MIN_GROWTH = 1.5
"""The wide build must have over this many times the parameters of the base build."""

GEOMETRY: dict[Size, dict[str, int]] = {
    "dev": {
        "d_model": 16, "n_layer": 1, "n_head": 1, "mlp_hidden": 32, "attn_heads": 1,
        "delta_key_dim": 8, "delta_value_dim": 16,
    },
    "live": SMALL_BUILD,
}  # fmt: skip
BATCHES: dict[Size, dict[str, int]] = {
    # With fewer steps the luckiest batch decides, and not the learning rate.
    "dev": {"steps": 20, "rows": 4, "length": 32},
    "live": {"steps": 10, "rows": 4, "length": 512},
}

MIN_POINTS = 10
SPIKE_MADS, SPIKE_RATIO, SPIKE_WINDOW = 6, 1.25, 20


class _Best(NamedTuple):
    loss: float
    learning_rate: float
    n_params: int


class _Failed(Exception):
    """The sweep cannot be graded, for the reason in the message."""


def sweep_request(id: str, section: int, size: Size, texts: Sequence[str]) -> Sweep:
    return Sweep(
        id=id,
        section=section,
        texts=list(texts),
        geometry=GEOMETRY[size],
        widths=list(WIDTHS),
        learning_rates=list(LEARNING_RATES),
        steps=BATCHES[size]["steps"],
        rows=BATCHES[size]["rows"],
        length=BATCHES[size]["length"],
    )


def grade_sweep(answer: SweepAnswer | None) -> dict[str, Metric]:
    try:
        base, wide = _best_runs(answer)
    except _Failed as error:
        return dict.fromkeys((STABILITY, SLOPE), Metric(value=0.0, censored=str(error)))
    shift = abs(math.log2(wide.learning_rate / base.learning_rate))
    slope = (math.log(base.loss) - math.log(wide.loss)) / math.log(wide.n_params / base.n_params)
    return {STABILITY: Metric(value=1 / (1 + shift)), SLOPE: Metric(value=max(0.0, slope))}


def spike_score(losses: Sequence[float | None], probes: Sequence[float | None]) -> Metric:
    """Scores 1 for a smooth run, and less for each spike and each non-finite (None) loss."""
    broken = max(1 - len(_finite(each)) / len(each) if each else 0 for each in (losses, probes))
    spikes_per_1000 = 1000 * _spikes(_finite(losses)) / max(1, len(losses))
    return Metric(value=(1 - broken) / (1 + spikes_per_1000))


def _best_runs(answer: SweepAnswer | None) -> tuple[_Best, _Best]:
    if answer is None:
        raise _Failed("the sweep was not answered")
    done = sorted((run.width, run.learning_rate) for run in answer.runs)
    if done != list(itertools.product(WIDTHS, LEARNING_RATES)):
        raise _Failed(answer.stopped or "the runs are not those that were asked for")
    base, wide = (_best_at(width, answer) for width in WIDTHS)
    if wide.n_params <= MIN_GROWTH * base.n_params:
        raise _Failed("the model does not grow with prism_width_multiplier")
    return base, wide


def _best_at(width: float, answer: SweepAnswer) -> _Best:
    runs = [
        _Best(run.loss, run.learning_rate, run.n_params)
        for run in answer.runs
        if run.width == width and run.loss is not None
    ]
    if not runs:
        raise _Failed(f"width {width:g} diverged at every learning rate")
    # Otherwise a model that cannot learn would tie at both widths, and count as perfectly stable.
    if len(runs) > 1 and len({run.loss for run in runs}) == 1:
        raise _Failed(f"at width {width:g} the learning rate made no difference")
    return min(runs)


def _finite(series: Sequence[float | None]) -> list[float]:
    return [value for value in series if value is not None and math.isfinite(value)]


def _spikes(losses: Sequence[float]) -> int:
    if len(losses) < MIN_POINTS:
        return 0
    middle = median(losses)
    unusual = middle + SPIKE_MADS * median(abs(loss - middle) for loss in losses)
    return sum(
        loss > unusual and loss > SPIKE_RATIO * median(losses[max(0, at - SPIKE_WINDOW) : at])
        for at, loss in enumerate(losses[1:], start=1)
    )
