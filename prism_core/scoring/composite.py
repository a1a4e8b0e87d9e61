"""Combines the eight groups of the battery into one score, the composite.

Each metric is mapped onto [0, 1] by its anchor. A group's score is the weighted mean of its
metrics, less any contamination penalty. The composite is the weighted geometric mean of the groups,
so that a model cannot give up one ability to buy another. A run that passes the gates is paid a
bootstrap lower bound on it, so that a noisy measurement is worth less than a sure one.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer

from prism_core.outcome import SCORE_MAX
from prism_core.record import Record
from prism_core.scoring.anchors import SCORED_GROUPS, AnchorSet
from prism_core.scoring.arithmetic import left_fold_sum, round_half_away
from prism_core.scoring.bootstrap import bootstrap_seed, interval, resampled_means, standard_error
from prism_core.scoring.gates import missing, outside_budget, too_noisy, unstable
from prism_core.scoring.norms import Norm, normalize
from prism_core.scoring.readings import Reading, ReadingPair, org_series, reading_pairs
from prism_core.submission import Json


class _Sparse(Record):
    """A record that omits empty fields, as the API documents, where Pydantic would write null."""

    @model_serializer(mode="wrap")
    def _without_blanks(self, serialize: SerializerFunctionWrapHandler) -> Json:
        return {k: v for k, v in serialize(self).items() if getattr(self, k) not in (None, ())}


class GroupScore(_Sparse):
    group: str
    g: float
    """The group's score, after the contamination penalty."""
    mirror_penalty: float
    ci_lo: float | None = None
    """None where another gate failed first, so that the bootstrap was not run."""
    ci_hi: float | None = None


class GatesPassed(Record):
    complete: bool
    g3_ok: bool = True
    g8_ok: bool
    budgets_ok: bool
    ci_ok: bool


class Draws(Record):
    b: int
    seed: str
    """In decimal, because many readers of JSON round a 64-bit integer."""


class Composite(_Sparse):
    status: Literal["scored", "ineligible"]
    anchor_version: int
    prereg_hash: str
    composite: float
    """The point estimate."""
    groups: tuple[GroupScore, ...]
    gates: GatesPassed
    reasons: tuple[Json, ...] = ()
    """Each failed gate, as `{"gate": name, ...}` with the figures that failed it."""
    se: float | None = None
    lcb: float | None = None
    lattice: int | None = None
    bootstrap: Draws | None = None


def composite(
    metrics_json: Mapping[str, object], anchors: AnchorSet, submission_id: str
) -> Composite | None:
    """Returns the composite, or None if the run has no `org.*` metric. It may need NumPy."""
    found = org_series(metrics_json)
    if not found:
        return None
    pairs = list(reading_pairs(metrics_json))
    groups = {name: _Group.of(name, anchors, found, pairs) for name in SCORED_GROUPS}
    points = {name: group.score([s.value for s in group.series]) for name, group in groups.items()}
    estimate = _geometric_mean([g for g, _ in points.values()], anchors)

    absent = list(missing(found, anchors))
    shaky = list(unstable(points["g8"][0], anchors.gates))
    overspent = list(outside_budget(metrics_json, anchors.gates))
    seed = bootstrap_seed(submission_id)
    replicates = {} if absent or shaky or overspent else _replicates(groups, anchors, seed)
    intervals = {name: interval(scores) for name, scores in replicates.items()}
    noisy = list(too_noisy(intervals, anchors.gates))

    result = Composite(
        status="ineligible",
        anchor_version=anchors.version,
        prereg_hash=anchors.sha256,
        composite=estimate,
        groups=tuple(
            GroupScore(group=name, g=g, mirror_penalty=penalty, ci_lo=low, ci_hi=high)
            for name, (g, penalty) in points.items()
            for low, high in [intervals.get(name, (None, None))]
        ),
        gates=GatesPassed(
            complete=not absent, g8_ok=not shaky, budgets_ok=not overspent, ci_ok=not noisy
        ),
        reasons=(*absent, *shaky, *overspent, *noisy),
    )
    if result.reasons:
        return result
    se = standard_error(
        [_geometric_mean(scores, anchors) for scores in zip(*replicates.values(), strict=True)]
    )
    lcb = max(0.0, estimate - anchors.bootstrap.lcb_z * se)
    return result.model_copy(
        update={
            "status": "scored",
            "se": se,
            "lcb": lcb,
            "lattice": round_half_away(SCORE_MAX * min(lcb, 1.0)),
            "bootstrap": Draws(b=anchors.bootstrap.b, seed=str(seed)),
        }
    )


@dataclass(frozen=True)
class _Group:
    """One group's readings in a run, with the norms that scale them."""

    metrics: list[Norm]
    paired: list[Norm]
    series: list[Reading]
    """In the order of drawing: one for each metric, then each pair's public and private side."""
    allowance: float

    @classmethod
    def of(
        cls,
        name: str,
        anchors: AnchorSet,
        found: Mapping[str, Reading],
        pairs: Sequence[ReadingPair],
    ) -> "_Group":
        norms = anchors.groups[name].metrics
        keys = sorted(norms.keys() & found.keys())
        own = (pair for pair in pairs if pair.group == name and pair.metric in norms)
        counted = list(own) if name in anchors.mirror.groups else []
        sides = [side for pair in counted for side in (pair.public, pair.private)]
        return cls(
            metrics=[norms[key] for key in keys],
            paired=[norms[pair.metric] for pair in counted],
            series=[found[key] for key in keys] + sides,
            allowance=anchors.mirror.tau_m,
        )

    def score(self, values: Sequence[float]) -> tuple[float, float]:
        """Returns the group's score and contamination penalty, given a value for each series."""
        x = iter(values)
        earned = left_fold_sum(norm.weight * normalize(norm, next(x)) for norm in self.metrics)
        mean = earned / left_fold_sum(norm.weight for norm in self.metrics) if self.metrics else 0.0
        gaps = [normalize(norm, next(x)) - normalize(norm, next(x)) for norm in self.paired]
        penalty = max(0.0, left_fold_sum(gaps) / len(gaps) - self.allowance) if gaps else 0.0
        return max(0.0, mean - penalty), penalty


def _replicates(
    groups: Mapping[str, _Group], anchors: AnchorSet, seed: int
) -> dict[str, list[float]]:
    """Returns each group's score in each replicate. A series without clusters keeps its value."""
    b = anchors.bootstrap.b
    clustered = [s.clusters for group in groups.values() for s in group.series if s.clusters]
    means = iter(resampled_means(clustered, seed=seed, replicates=b))

    def scores(group: _Group) -> Iterator[float]:
        columns = [next(means) if s.clusters else repeat(s.value, b) for s in group.series]
        return (group.score(values)[0] for values in zip(*columns, strict=True))

    return {name: list(scores(group)) for name, group in groups.items()}


def _geometric_mean(scores: Sequence[float], anchors: AnchorSet) -> float:
    if 0 in scores:
        return 0.0
    weights = (anchors.groups[name].weight for name in SCORED_GROUPS)
    return math.exp(left_fold_sum(w * math.log(g) for w, g in zip(weights, scores, strict=True)))
