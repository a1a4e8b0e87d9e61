"""Computes 95% intervals from each item's stored value. They leave out the luck of training."""

import math
import statistics
from collections.abc import Sequence

from eval_packs import Metric
from eval_packs.grading.run_metrics import RunMetrics
from prism_core.outcome import SCORE_MAX
from prism_core.submission import Json

Z_95_TWO_SIDED = 1.96
Interval = tuple[float, float]


def metric_interval(metric: Metric) -> Interval | None:
    """Returns Wilson's interval for items that are right or wrong, and else the normal interval."""
    values, n, z = list(metric.clusters.values()), len(metric.clusters), Z_95_TWO_SIDED
    if n < 2 or metric.censored:
        return None
    if set(values) <= {0, 1}:
        shrink, p = 1 / (1 + z**2 / n), metric.value
        centre = (p + z**2 / (2 * n)) * shrink
        reach = z * math.sqrt(p * (1 - p) / n + (z / (2 * n)) ** 2) * shrink
    else:
        centre, reach = metric.value, z * statistics.stdev(values) / math.sqrt(n)
    return max(0.0, centre - reach), centre + reach


def mean_accuracy_interval(tasks: Sequence[Sequence[float]]) -> Interval | None:
    """Of the mean over tasks of each one's accuracy, after Price and Bonett (2004).

    Two right and two wrong answers are spread over the tasks, so a task with none right does not
    pass for certain.
    """
    if not tasks or not all(tasks):
        return None
    k = len(tasks)
    padded = [((sum(marks) + 2 / k) / (n := len(marks) + 4 / k), n) for marks in tasks]
    centre = statistics.fmean(p for p, _ in padded)
    reach = Z_95_TWO_SIDED * math.sqrt(sum(p * (1 - p) / n for p, n in padded)) / k
    return max(0.0, centre - reach), min(1.0, centre + reach)


def benchmarks_interval(metrics: RunMetrics) -> Interval | None:
    tasks = metrics.battery.benchmarks.values()
    bounds = mean_accuracy_interval([list(each.clusters.values()) for each in tasks])
    return bounds and (bounds[0] * SCORE_MAX, bounds[1] * SCORE_MAX)


def composite_interval(composite: Json) -> Interval | None:
    """Returns an interval around the estimate. The score, a lower bound, lies near its foot."""
    if "se" not in composite:
        return None
    centre, reach = composite["composite"], Z_95_TWO_SIDED * composite["se"]
    return max(0.0, centre - reach) * SCORE_MAX, min(1.0, centre + reach) * SCORE_MAX
