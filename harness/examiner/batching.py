"""Cuts work into batches by tokens, so that little is spent on padding."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Batching:
    most_tokens: int
    enough_tokens: int
    """From here on a batch keeps the device busy, and takes only rows that need little padding."""
    least_fill: float


ON_CPU = Batching(most_tokens=2048, enough_tokens=256, least_fill=0.95)
ON_GPU = Batching(most_tokens=16_384, enough_tokens=8192, least_fill=0.8)


def batches(lengths: Sequence[int], rule: Batching) -> list[list[int]]:
    """Indexes, the longest first in each batch. The shortest batch comes first, so that running
    out of time loses the fewest.
    """
    found: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda each: -lengths[each]):
        width = lengths[found[-1][0]] if found else 0
        tokens = width * len(found[-1]) if found else 0
        is_wanted = tokens < rule.enough_tokens or lengths[index] >= rule.least_fill * width
        if found and is_wanted and tokens + width <= rule.most_tokens:
            found[-1].append(index)
        else:
            found.append([index])
    return found[::-1]
