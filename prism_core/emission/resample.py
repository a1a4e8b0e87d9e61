"""The bootstrap of the paired test: one pinned random stream, so that anyone can repeat it."""

from collections.abc import Sequence

RESAMPLES = 10_000
_SEED = 20260816
_GAMMA = 0x9E3779B97F4A7C15
_U64_MAX = 2**64 - 1
_BLOCK_DRAWS = 2**15  # small enough to stay in the processor's cache


def resampled_wins(won: Sequence[bool]) -> list[int]:
    """The number of wins in each resample of the items, in ascending order.

    Draw k of SplitMix64 is a function of k alone, so a block of resamples is drawn at once.
    """
    import numpy as np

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
