"""The CPU time of a whole composite, against no more than the draws of a plain-Python bootstrap."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence

from benchmarks.comparison import Comparison
from prism_core.scoring.anchors import SCORED_GROUPS, AnchorSet, builtin_anchor_sets
from prism_core.scoring.bootstrap import bootstrap_seed
from prism_core.scoring.composite import composite
from prism_core.scoring.norms import Norm
from prism_core.submission import Json

SIZES, REPEATS = (3_000, 10_000), 7
SUBMISSION = "benchmark"
MASK = 2**64 - 1


def measure() -> list[Comparison]:
    return [_compare(clusters) for clusters in SIZES]


def plain_means(
    series: Sequence[Sequence[float]], *, seed: int, replicates: int
) -> list[list[float]]:
    """`resampled_means` one draw at a time, sharing no code with it."""
    z = (seed + 0x9E3779B97F4A7C15) & MASK
    z = ((z ^ z >> 30) * 0xBF58476D1CE4E5B9) & MASK
    z = ((z ^ z >> 27) * 0x94D049BB133111EB) & MASK
    x = (z ^ z >> 31) | 1
    means: list[list[float]] = [[] for _ in series]
    for _ in range(replicates):
        for clusters, found in zip(series, means, strict=True):
            n, total = len(clusters), 0.0
            for _ in clusters:
                x ^= x >> 12
                x ^= x << 25 & MASK
                x ^= x >> 27
                total += clusters[(x * 0x2545F4914F6CDD1D & MASK) * n >> 64]
            found.append(total / n)
    return means


def eligible_run(anchors: AnchorSet, clusters: int, rng: random.Random) -> Json:
    """A METRICS_JSON that passes the gates of v3, with its clusters spread over every metric."""
    norms = {k: norm for name in SCORED_GROUPS for k, norm in anchors.groups[name].metrics.items()}
    metrics = {}
    for index, (key, norm) in enumerate(norms.items()):
        level = rng.uniform(0.55, 0.9)
        ids = range(index, clusters, len(norms))
        metrics[key] = {
            "value": value_at(norm, level),
            "clusters": {f"c{i}": value_at(norm, level + rng.uniform(-0.03, 0.03)) for i in ids},
            "censored": None,
        }
    return {
        "n_params": 900_000_000,
        "wall_clock_seconds": 12_000.0,
        "tokens_seen_source": "train_stream",
        "budget": {"flops_attested": 2.9e18, "binding_cap": "flops"},
        "battery": {"metrics": metrics, "mirrors": []},
    }


def value_at(norm: Norm, level: float) -> float:
    """The measurement that normalises to `level`."""
    match norm.kind:
        case "accuracy":
            return norm.chance + level * (1 - norm.chance)
        case "bpb_log_ratio":
            return norm.chance * math.pow(norm.reference / norm.chance, level)
        case "efficiency_log_ratio":
            return norm.reference * math.pow(norm.cap / norm.reference, level)
        case "stability_bounded":
            return level


def _compare(clusters: int) -> Comparison:
    anchors = builtin_anchor_sets()[3]
    run = eligible_run(anchors, clusters, random.Random(0))
    result = composite(run, anchors, SUBMISSION)
    assert result and result.status == "scored"  # so the bootstrap is part of what is timed
    series = [list(metric["clusters"].values()) for metric in run["battery"]["metrics"].values()]
    seed, b = bootstrap_seed(SUBMISSION), anchors.bootstrap.b
    times = [_cpu_s(lambda: composite(run, anchors, SUBMISSION)) for _ in range(REPEATS)]
    return Comparison(
        work=f"composite of {clusters:,} clusters",
        unit="CPU s",
        ours=statistics.median(times),
        baseline=_cpu_s(lambda: plain_means(series, seed=seed, replicates=b)),
        against="the bootstrap alone, in plain Python",
    )


def _cpu_s(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started
