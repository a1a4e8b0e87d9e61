"""The paired test, which asks whether a challenger beats the champion item by item.

If scores alone were compared, a copy of the champion would win half the time on noise. So both
models are measured on the same items, which removes each item's difficulty from the comparison. An
item is *decided* if they differ on it by at least `DEAD_ZONE`. The challenger needs both a large
enough mean gap and a win rate whose bootstrap lower bound is at least 55%.

Pairing does not remove the luck of a training seed, which `variance.py` measures.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from prism_core.emission.credit import BPS
from prism_core.scoring.arithmetic import left_fold_sum

RESAMPLES = 10_000
_SEED = 20260816
_GAMMA = 0x9E3779B97F4A7C15
_U64_MAX = 2**64 - 1
_BLOCK_DRAWS = 2**15  # small enough to stay in the processor's cache

DEAD_ZONE = 0.01
"""A smaller difference decides nothing. Absolute, since a ratio shrinks as a metric saturates."""
MIN_DECIDED = 100
"""Enough items to keep the win rate's standard error under 5 points."""
MIN_WIN_RATE_BPS = 5500
MIN_MEAN_GAP = 0.01


def resampled_wins(won: Sequence[bool]) -> list[int]:
    """Returns the number of wins in each resample of the items, in ascending order.

    The seed is fixed, so anyone can repeat the test. Draw k of SplitMix64 is a function of k alone,
    so a block of resamples is drawn at once.
    """
    try:
        import numpy as np
    except ModuleNotFoundError:  # the base install replays a payout without it
        return plainly_resampled_wins(won)

    n = len(won)
    wins = np.array(won, dtype=np.uint8)
    unbiased_below = np.uint64(_U64_MAX - _U64_MAX % n)
    counts: list[int] = []
    drawn = 0
    while len(counts) < RESAMPLES:
        wanted = n * min(max(1, _BLOCK_DRAWS // n), RESAMPLES - len(counts))
        draws = np.empty(0, dtype=np.uint64)
        while missing := wanted - len(draws):
            z = np.arange(drawn + 1, drawn + 1 + missing, dtype=np.uint64)
            drawn += missing
            z *= np.uint64(_GAMMA)
            z += np.uint64(_SEED)
            z ^= z >> 30
            z *= np.uint64(0xBF58476D1CE4E5B9)
            z ^= z >> 27
            z *= np.uint64(0x94D049BB133111EB)
            z ^= z >> 31
            draws = np.concatenate([draws, z[z < unbiased_below]])
        draws -= draws // n * n  # NumPy divides by a constant much faster than it takes `%`
        counts += wins.take(draws.view(np.int64)).reshape(-1, n).sum(axis=1).tolist()
    return sorted(counts)


def plainly_resampled_wins(won: Sequence[bool]) -> list[int]:
    """Returns what `resampled_wins` does, one draw at a time."""
    n, state, counts = len(won), _SEED, []
    unbiased_below = _U64_MAX - _U64_MAX % n
    for _ in range(RESAMPLES):
        wins = drawn = 0
        while drawn < n:
            z = state = (state + _GAMMA) & _U64_MAX
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & _U64_MAX
            z = (z ^ z >> 27) * 0x94D049BB133111EB & _U64_MAX
            if (z := z ^ z >> 31) < unbiased_below:
                wins, drawn = wins + won[z % n], drawn + 1
        counts.append(wins)
    return sorted(counts)


class NoVerdict(StrEnum):
    """Why two series cannot be compared. The champion then holds."""

    SLICE_MISMATCH = "SliceMismatch"
    NO_OVERLAP = "NoOverlap"
    NOT_ENOUGH_DECIDED = "NotEnoughDecided"


@dataclass(frozen=True)
class PairedSeries:
    """One model's values of one metric. Cluster ids are positions: they align within a slice."""

    slice_id: str
    values: Mapping[str, float]


@dataclass(frozen=True)
class PairedVerdict:
    n_paired: int
    gaps: tuple[float, ...] = field(repr=False)
    """The challenger's improvement on each decided item, in the order of the cluster ids."""

    @property
    def n_decided(self) -> int:
        return len(self.gaps)

    @property
    def n_wins(self) -> int:
        return sum(gap > 0 for gap in self.gaps)

    @property
    def mean_gap(self) -> float:
        return left_fold_sum(self.gaps) / self.n_decided

    @property
    def win_rate_bps(self) -> int:
        return self._rate_bps(self.n_wins)

    @cached_property
    def win_rate_lcb_bps(self) -> int:
        """The one-sided 99% lower bound. Costly, so only computed when it is asked for."""
        return self._rate_bps(resampled_wins([gap > 0 for gap in self.gaps])[RESAMPLES // 100])

    @property
    def displaces(self) -> bool:
        return self.mean_gap >= MIN_MEAN_GAP and self.win_rate_lcb_bps >= MIN_WIN_RATE_BPS

    def _rate_bps(self, wins: int) -> int:
        return (BPS * wins + self.n_decided // 2) // self.n_decided


def paired_test(
    champion: PairedSeries, challenger: PairedSeries, *, lower_is_better: bool
) -> PairedVerdict | NoVerdict:
    """Compare two models on the items that both have a finite value for."""
    if not champion.slice_id or champion.slice_id != challenger.slice_id:
        return NoVerdict.SLICE_MISMATCH
    sign = -1 if lower_is_better else 1
    shared = sorted(champion.values.keys() & challenger.values.keys())
    differences = (sign * (challenger.values[item] - champion.values[item]) for item in shared)
    gaps = [gap for gap in differences if math.isfinite(gap)]
    if not gaps:
        return NoVerdict.NO_OVERLAP
    decided = tuple(gap for gap in gaps if abs(gap) >= DEAD_ZONE)
    if len(decided) < MIN_DECIDED:
        return NoVerdict.NOT_ENOUGH_DECIDED
    return PairedVerdict(len(gaps), decided)
