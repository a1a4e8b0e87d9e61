"""Estimates a score's noise by resampling its clusters, with a seed that anyone can reproduce.

One xorshift64* stream serves every replicate in turn. Its step is linear over GF(2), and each
replicate takes the same number of draws, so we can jump to where each one starts and run them side
by side. Every sum still adds the same numbers in the same order as a plain loop would.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from functools import reduce
from operator import xor
from typing import TYPE_CHECKING

from prism_core.scoring.arithmetic import left_fold_sum

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_MASK = 2**64 - 1
_MULTIPLIER = 0x2545F4914F6CDD1D


def bootstrap_seed(submission_id: str) -> int:
    """Returns the seed. It hashes the id as text, not the bytes that its hex digits spell."""
    return int.from_bytes(hashlib.sha256(submission_id.encode()).digest()[:8], "little")


def resampled_means(
    series: Sequence[Sequence[float]], *, seed: int, replicates: int
) -> list[list[float]]:
    """Returns each series' mean in each replicate. No series may be empty."""
    try:
        import numpy as np
    except ModuleNotFoundError:  # the base install replays a payout without it
        return plainly_resampled_means(series, seed=seed, replicates=replicates)

    states = np.array(_starts(seed, sum(map(len, series)), replicates), dtype=np.uint64)
    means = []
    with np.errstate(over="ignore", invalid="ignore"):  # a mean that is not finite earns 0
        for clusters in series:
            values, totals = np.array(clusters, dtype=np.float64), np.zeros(replicates)
            for _ in clusters:
                _step(states)
                totals += values.take(_below(len(values), states * _MULTIPLIER))
            means.append((totals / len(values)).tolist())
    return means


def plainly_resampled_means(
    series: Sequence[Sequence[float]], *, seed: int, replicates: int
) -> list[list[float]]:
    """Returns what `resampled_means` does, one draw at a time."""
    state = _first_state(seed)
    means: list[list[float]] = [[] for _ in series]
    for _ in range(replicates):
        for clusters, own in zip(series, means, strict=True):
            n, total = len(clusters), 0.0
            for _ in range(n):
                state ^= state >> 12
                state ^= state << 25 & _MASK
                state ^= state >> 27
                total += clusters[(state * _MULTIPLIER & _MASK) * n >> 64]
            own.append(total / n)
    return means


def standard_error(replicates: Sequence[float]) -> float:
    mean = left_fold_sum(replicates) / len(replicates)
    squares = left_fold_sum((x - mean) * (x - mean) for x in replicates)
    return math.sqrt(squares / (len(replicates) - 1))


def interval(replicates: Sequence[float]) -> tuple[float, float]:
    """Returns the bounds of the middle 95% of the replicates, by linear interpolation."""
    ranked = sorted(replicates)

    def quantile(q: float) -> float:
        position = q * (len(ranked) - 1)
        i = math.floor(position)
        return ranked[i] + (ranked[i + 1] - ranked[i]) * (position - i)

    return quantile(0.025), quantile(0.975)


def _starts(seed: int, draws: int, replicates: int) -> list[int]:
    """Returns the stream's state before each replicate."""
    import numpy as np

    basis = np.array([1 << bit for bit in range(64)], dtype=np.uint64)
    for _ in range(draws):
        _step(basis)
    jump: list[int] = basis.tolist()  # what each bit of a state becomes over one replicate
    starts = [_first_state(seed)]
    while len(starts) < replicates:
        state = starts[-1]
        starts.append(reduce(xor, (image for bit, image in enumerate(jump) if state >> bit & 1)))
    return starts


def _first_state(seed: int) -> int:
    """Returns one SplitMix64 output, made odd because xorshift never leaves 0."""
    z = (seed + 0x9E3779B97F4A7C15) & _MASK
    z = ((z ^ z >> 30) * 0xBF58476D1CE4E5B9) & _MASK
    z = ((z ^ z >> 27) * 0x94D049BB133111EB) & _MASK
    return (z ^ z >> 31) | 1


def _step(states: NDArray[np.uint64]) -> None:
    states ^= states >> 12
    states ^= states << 25
    states ^= states >> 27


def _below(n: int, random: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Returns the high half of the 128-bit product `random * n`, exact for n below 2**32."""
    carry = ((random & 0xFFFFFFFF) * n) >> 32
    high: NDArray[np.int64] = (((random >> 32) * n + carry) >> 32).view("int64")
    return high
