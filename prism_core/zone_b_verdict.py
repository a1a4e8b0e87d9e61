"""How far a miner's report can be believed. No verdict changes a score."""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from prism_core.recipe import LIVE
from prism_core.record import Record
from prism_core.zone_b import Histogram, Metric, Report, Scalar, Series, finite

Verdict = Literal["ok", "flagged", "quarantined"]
Cause = Literal[
    "hash_chain_mismatch", "org_namespace", "token_count_exceeds_observed", "step_cap_exceeded",
    "wall_clock_exceeds_observed", "mfu_above_ceiling", "terminal_loss_outside_band",
    "duplicate_series", "non_monotonic_steps", "duplicate_steps",
    "cohort_outlier", "non_finite_value", "ground_truth_unavailable",
]  # fmt: skip
FLAGS = {"cohort_outlier", "non_finite_value", "ground_truth_unavailable"}

STEP_CAP = LIVE.max_train_steps
WALL_SLACK, MFU_CEILING = 1.05, 0.75
LOSS_BAND = (0.1, 4.0)
COHORT_MIN, COHORT_MADS = 4, 6
ORG_NAMES_SHOWN = 16
PEAK_TFLOPS = {"B200": 2250, "H100": 989, "H200": 989, "5090": 419, "A100": 312}
"""Dense bf16, from NVIDIA's data sheets."""


class Reason(Record):
    reason: Cause
    metric: str | None = None
    claimed: float | str | None = None
    expected: float | str | None = None
    """The bound that was passed, the cohort's median, the right hash or the other submission."""


@dataclass(frozen=True, kw_only=True)
class Observed:
    """What the examiner measured."""

    tokens_seen: int
    wall_s: float
    bits_per_token: float
    n_params: int
    gpu_type: str
    gpu_count: int = 1

    @property
    def most_tokens_per_s(self) -> float | None:
        peak = next((each for gpu, each in PEAK_TFLOPS.items() if gpu in self.gpu_type), None)
        if peak is None or not self.n_params:
            return None
        return MFU_CEILING * self.gpu_count * peak * 1e12 / (6 * self.n_params)


@dataclass(frozen=True, kw_only=True)
class Context:
    prev_hash: str
    observed: Observed | None = None
    cohorts: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """By name, other submissions' scalars that are not quarantined."""
    series_owners: Mapping[str, str] = field(default_factory=dict)
    """By digest, another submission that has sent that series."""


def reasons_against(report: Report, context: Context) -> list[Reason]:
    found = []
    if (claimed := report.envelope.prev_hash) not in (None, context.prev_hash):
        found.append(
            Reason(reason="hash_chain_mismatch", claimed=claimed, expected=context.prev_hash)
        )
    found += [
        Reason(reason="org_namespace", metric=name) for name in report.org_names[:ORG_NAMES_SHOWN]
    ]
    for name, metric in report.envelope.metrics.items():
        if None in _numbers(metric):
            found.append(Reason(reason="non_finite_value", metric=name))
        if isinstance(metric, Series):
            found += _against_series(name, metric, context)
        if isinstance(metric, Scalar) and metric.value is not None:
            found += _against_cohort(name, metric.value, context.cohorts.get(name, ()))
        numbers = [each for each in _numbers(metric) if each is not None]
        if numbers and not isinstance(metric, Histogram):
            found += _against_measurement(name, numbers[-1], context.observed)
    return found


def verdict_of(reasons: Sequence[Reason]) -> Verdict:
    if any(each.reason not in FLAGS for each in reasons):
        return "quarantined"
    return "flagged" if reasons else "ok"


def _numbers(metric: Metric) -> list[float | None]:
    if isinstance(metric, Scalar):
        return [metric.value]
    return metric.value if isinstance(metric, Series) else metric.boundaries


def _against_series(name: str, series: Series, context: Context) -> Iterator[Reason]:
    if not series.step:
        return
    if any(after < before for before, after in itertools.pairwise(series.step)):
        yield Reason(reason="non_monotonic_steps", metric=name)
    if len(set(series.step)) < len(series.step):
        yield Reason(reason="duplicate_steps", metric=name)
    if (last := series.step[-1]) > STEP_CAP:
        yield Reason(reason="step_cap_exceeded", metric=name, claimed=last, expected=STEP_CAP)
    if owner := context.series_owners.get(series.sha256):
        yield Reason(reason="duplicate_series", metric=name, expected=owner)


def _against_cohort(name: str, value: float, others: Sequence[float]) -> Iterator[Reason]:
    if len(others) < COHORT_MIN:
        return
    median = statistics.median(others)
    if abs(value - median) > COHORT_MADS * statistics.median(abs(x - median) for x in others):
        yield Reason(reason="cohort_outlier", metric=name, claimed=value, expected=finite(median))


def _against_measurement(name: str, value: float, seen: Observed | None) -> Iterator[Reason]:
    nats = None if seen is None else seen.bits_per_token * math.log(2)
    tokens = None if seen is None else seen.tokens_seen
    wall_s = None if seen is None else WALL_SLACK * seen.wall_s
    speed = None if seen is None else seen.most_tokens_per_s
    ceilings: dict[str, tuple[Cause, float | None]] = {
        "miner.train.steps": ("step_cap_exceeded", STEP_CAP),
        "miner.train.tokens_seen": ("token_count_exceeds_observed", tokens),
        "miner.train.wall_clock_s": ("wall_clock_exceeds_observed", wall_s),
        "miner.sys.tokens_per_s": ("mfu_above_ceiling", speed),
        "miner.train.loss": ("terminal_loss_outside_band", nats and LOSS_BAND[1] * nats),
    }
    if name not in ceilings:
        return
    cause, ceiling = ceilings[name]
    if ceiling is None:
        yield Reason(reason="ground_truth_unavailable", metric=name)
    elif value > ceiling:
        yield Reason(reason=cause, metric=name, claimed=value, expected=ceiling)
    elif cause == "terminal_loss_outside_band" and nats and value < LOSS_BAND[0] * nats:
        yield Reason(reason=cause, metric=name, claimed=value, expected=LOSS_BAND[0] * nats)
