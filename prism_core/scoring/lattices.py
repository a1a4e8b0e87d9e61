"""Maps measurements onto the lattice of scores: the integers from 0 to `SCORE_MAX`."""

import math
from collections.abc import Iterable, Iterator, Mapping

from prism_core.outcome import SCORE_MAX
from prism_core.scoring.arithmetic import left_fold_sum, round_half_away
from prism_core.scoring.readings import member

G2_TASKS = (
    "hellaswag",
    "arc_easy",
    "arc_challenge",
    "piqa",
    "winogrande",
    "boolq",
    "lambada",
    "openbookqa",
)
"""In the order of summation, which can decide a score's last digit."""

_PREFERRED_KEYS = {
    "lambada": ("org.g2.lambada_strict_acc", "g2.lambada_strict.acc"),
    "openbookqa": ("org.g2.obqa_acc",),
}


def loss_lattice(bits: float) -> int:
    """Scores a loss in bits. A lower loss scores higher, and an impossible loss scores 0."""
    if not math.isfinite(bits) or bits < 0:
        return 0
    return round_half_away(1 / (1 + bits) * SCORE_MAX)


def g2_lattice(metrics_json: Mapping[str, object]) -> int:
    """Scores the mean accuracy over the G2 tasks that the document reports.

    Leaving out a hard task raises that mean, so admit only runs that took every configured task.
    """
    accuracies = [a for task in G2_TASKS if (a := _accuracy(metrics_json, task)) is not None]
    if not accuracies:
        return 0
    return round_half_away(left_fold_sum(accuracies) / len(accuracies) * SCORE_MAX)


def _accuracy(metrics: Mapping[str, object], task: str) -> float | None:
    usual_keys = (f"org.g2.{task}_acc", f"g2.{task}.acc_norm", f"g2.{task}.acc")
    for key in _PREFERRED_KEYS.get(task, ()) + usual_keys:
        value = _first_number(_entries(metrics, key))
        if value is not None and 0 <= value <= 1:
            return value
    return None


def _entries(metrics: Mapping[str, object], key: str) -> Iterator[object]:
    """Yields what each layout of the metrics document holds under a key, in order of precedence."""
    yield metrics.get(key)
    yield member(metrics, "org", key)
    yield member(metrics, "battery", "metrics", key)
    if isinstance(rows := metrics.get("metrics"), list):
        yield from (row for row in rows if member(row, "key") == key)


def _first_number(entries: Iterable[object]) -> float | None:
    for entry in entries:
        for value in (entry, member(entry, "value"), member(entry, "point")):
            if isinstance(value, int | float) and not isinstance(value, bool):
                return value
    return None
