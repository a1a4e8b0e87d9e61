"""Measures how much a training seed moves a result, and how often that alone takes the title.

The paired test sees only the noise between items. A lucky seed shifts every item at once, which to
that test looks like a better model. So `sig` is honest only where seeds matter little.
"""

import math
import random
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from prism_core.emission.credit import Measurement, ScoreRow
from prism_core.emission.crown import PAIRED_METRICS, compare
from prism_core.emission.paired import MIN_DECIDED, PairedVerdict
from prism_core.outcome import Score
from prism_core.record import Record

MAX_CLONE_RATE = 0.05
MIN_REPLICATES = 3
LIVE_ITEMS = 400
"""The documents for each domain that a `live` exam asks."""
_SEED = 20260816


class SeedVariance(Record):
    """The spread among runs that differ only in their training seed."""

    replicates: int
    sigma: dict[str, float]
    """The standard deviation of each metric's value from run to run."""
    item_sigma: dict[str, float]
    """For each paired metric, the spread left in one document once its difficulty and the
    run's overall level are taken out."""
    items: dict[str, int]
    """For each paired metric, the documents that every run measured."""
    score_mean: float
    score_sigma: float
    clone_rate: float
    """How often the champion, retrained under another seed, takes the title in simulation."""


def seed_variance(
    runs: Sequence[Mapping[str, Mapping[str, Any]]], scores: Sequence[int], *, rounds: int = 400
) -> SeedVariance:
    """Measure replicate runs of one exam slice. A run maps each metric to `{value, clusters}`.

    Raises `ValueError` on too little evidence, which must not read as a clone rate of zero.
    """
    if len(runs) < MIN_REPLICATES:
        raise ValueError(f"seed variance needs {MIN_REPLICATES} or more runs, not {len(runs)}")
    if len(scores) != len(runs):
        raise ValueError(f"{len(runs)} runs need as many scores, not {len(scores)}")
    values = _in_every_run([{name: run[name].get("value") for name in run} for run in runs])
    sigma = {metric: stdev(each) for metric, each in values.items()}
    item_sigma, items = {}, {}
    for metric in (metric for metric in PAIRED_METRICS if metric in sigma):
        documents = _in_every_run([run[metric].get("clusters") or {} for run in runs])
        if len(documents) > 1:
            item_sigma[metric] = _residual_sigma(list(documents.values()))
            items[metric] = len(documents)
    if not items:
        raise ValueError("the runs share no per-document values of a paired metric")
    return SeedVariance(
        replicates=len(runs),
        sigma=sigma,
        item_sigma=item_sigma,
        items=items,
        score_mean=fmean(scores),
        score_sigma=stdev(scores),
        clone_rate=clone_rate(sigma, item_sigma, items, rounds=rounds),
    )


def clone_rate(
    sigma: Mapping[str, float],
    item_sigma: Mapping[str, float],
    items: Mapping[str, int],
    *,
    rounds: int = 400,
) -> float:
    """Simulates how often a retrained clone displaces its original, under normal noise.

    The clone is taken to clear the credit bar. A seed that is lucky on documents is likely to be
    lucky on benchmarks too, and tenure soon lowers that bar below any seed's noise.

    A metric with too few documents for any verdict is simulated at the size of a `live` exam.
    """
    if rounds < 1:
        raise ValueError(f"a simulation needs at least one round, not {rounds}")
    rng = random.Random(_SEED)
    level = {
        metric: dict.fromkeys(map(str, range(count if count >= MIN_DECIDED else LIVE_ITEMS)), 0.0)
        for metric, count in sorted(items.items())
    }

    def difference(metric: str) -> dict[str, float]:
        """Clone less original. Both runs are noisy, so each variance counts twice."""
        luck, spread = rng.gauss(0, math.sqrt(2) * sigma[metric]), math.sqrt(2) * item_sigma[metric]
        return {item: rng.gauss(luck, spread) for item in level[metric]}

    clones = (_row({metric: difference(metric) for metric in level}) for _ in range(rounds))
    results = (compare(_row(level), clone) for clone in clones)
    return sum(isinstance(each, PairedVerdict) and each.displaces for each in results) / rounds


def _row(measurement: Measurement) -> ScoreRow:
    return ScoreRow("", Score(0), weight_eligible=True, measurements={"simulated": measurement})


def _in_every_run(runs: Sequence[Mapping[str, float | None]]) -> dict[str, list[float]]:
    """Returns each key's value in each run, for the keys that are finite in every run."""
    found = {
        key: [value for run in runs if (value := run.get(key)) is not None and math.isfinite(value)]
        for key in sorted(runs[0])
    }
    return {key: values for key, values in found.items() if len(values) == len(runs)}


def _residual_sigma(table: Sequence[Sequence[float]]) -> float:
    """Returns the residual standard deviation of a two-way table of documents by runs."""
    centred = [[value - fmean(document) for value in document] for document in table]
    levels = [fmean(run) for run in zip(*centred, strict=True)]
    squares = math.fsum(
        (value - level) ** 2 for row in centred for value, level in zip(row, levels, strict=True)
    )
    return math.sqrt(squares / ((len(table) - 1) * (len(levels) - 1)))
