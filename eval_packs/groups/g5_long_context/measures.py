"""Grades G5's written answers, and computes L*: the longest context that a model still uses."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

FLOOR = 0.25
RETAINED = 0.9
"""The share of its accuracy at the shortest length that a model must keep."""
_ROUNDING = 1e-9  # 0.72 is 90% of 0.8, though not in floating point

_PUNCTUATION = re.compile(r"[^\w\s]|_")
_ARTICLES = {"a", "an", "the"}


def accuracy_by_length(cells: Mapping[tuple[str, str, int], float]) -> dict[int, float]:
    """Pools the means by (metric, probe, length). Each metric at a length has the same weight."""
    pooled: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for (metric, _, length), accuracy in cells.items():
        pooled[length][metric].append(accuracy)
    return {length: fmean(map(fmean, pooled[length].values())) for length in sorted(pooled)}


def lstar(by_length: Mapping[int, float]) -> float:
    """Returns the longest length that passes, even past a failure, or 0 if the shortest fails."""
    if not by_length or (shortest := by_length[min(by_length)]) < FLOOR - _ROUNDING:
        return 0.0
    needed = max(FLOOR, RETAINED * shortest) - _ROUNDING
    return float(max(length for length, accuracy in by_length.items() if accuracy >= needed))


def line_is_right(generated: str, answers: Sequence[str]) -> bool:
    """Returns whether the reply's first non-blank line contains an answer, as HELMET grades.

    Case, articles and punctuation are ignored. An answer made only of those, such as "The The",
    would be in every reply, so it matches none.
    """
    line = normalise(generated.lstrip().partition("\n")[0])
    return any(answer and answer in line for answer in map(normalise, answers))


def normalise(text: str) -> str:
    words = _PUNCTUATION.sub("", text.lower()).split()
    return " ".join(word for word in words if word not in _ARTICLES)
