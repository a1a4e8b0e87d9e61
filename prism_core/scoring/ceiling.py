"""The ceiling on G2: the highest mean accuracy that a model's loss can explain.

Benchmark answers are public, so an accuracy far above that of every model with the same loss comes
from knowing them. The recipe gives the ceiling for the mean of all eight tasks.
`python -m benchmarks ceiling` measures the models that it was set from.
"""

import itertools
import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from prism_core.review import Finding

Ceiling = Sequence[tuple[float, float]]
"""Points of (bits a byte, mean accuracy) by rising loss. It is flat beyond both ends."""
CHANCE_ON_ALL_TASKS = 0.3125
STANDARD_ERRORS = 2
"""What is allowed on top for the luck of the draw, which matters in a small exam."""


class TaskResult(NamedTuple):
    accuracy: float
    items: int
    chance: float = 0.0


def ceiling_at(ceiling: Ceiling, loss: float) -> float:
    for (left, high), (right, low) in itertools.pairwise(ceiling):
        if loss < right:
            return high + (low - high) * max(0.0, loss - left) / (right - left)
    return ceiling[-1][1]


def standard_error(tasks: Sequence[TaskResult]) -> float:
    """Returns the standard error of the mean accuracy, where each task weighs the same."""
    variance = sum(task.accuracy * (1 - task.accuracy) / task.items for task in tasks)
    return math.sqrt(variance) / len(tasks)


def ceiling_findings(
    ceiling: Ceiling | None, loss: float, tasks: Sequence[TaskResult]
) -> list[Finding]:
    """For an exam of fewer tasks, the ceiling moves by as much as chance does."""
    if not ceiling or not tasks:
        return []
    limit = ceiling_at(ceiling, loss) + fmean(task.chance for task in tasks) - CHANCE_ON_ALL_TASKS
    limit += STANDARD_ERRORS * standard_error([task._replace(accuracy=0.5) for task in tasks])
    if (accuracy := fmean(task.accuracy for task in tasks)) <= limit:
        return []
    message = (
        f"Its mean G2 accuracy is {accuracy:.1%}, and a loss of {loss:.4f} bits a byte "
        f"explains {limit:.1%} at most."
    )
    return [Finding("inconsistent_metrics", message)]
