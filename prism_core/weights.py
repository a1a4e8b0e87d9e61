"""Turns an epoch's leaves into a Merkle root and a weight vector, as the gateway does.

The gateway's arithmetic is not that of scoring: its sums are compensated, and it rounds half to
even.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from prism_core.leaves import Leaf
from prism_core.metagraph import BURN_UID
from prism_core.outcome import value_of

_CHAIN_WEIGHT_MAX = 65535
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Seal:
    merkle_root: str
    weights: dict[int, float]
    """Each uid's share of the emission, in ascending order of uid."""
    final_vector: list[tuple[int, int]]
    """The same shares as the chain's 16-bit weights. Their total may miss 65535 by rounding."""


UNSEALED = Seal("", {BURN_UID: 1.0}, [(BURN_UID, _CHAIN_WEIGHT_MAX)])
"""What validators are served before any epoch is sealed: everything burns."""


def merkle_root(leaves: Iterable[Leaf]) -> str:
    """Returns the RFC 6962 root over the leaves in hotkey order."""
    return _tree_hash([leaf.encode() for leaf in _by_hotkey(leaves)]).hex()


def seal(leaves: Iterable[Leaf], uids: Mapping[str, int]) -> Seal:
    """Share out one epoch's emission by score. The share of a hotkey without a uid burns."""
    ordered = _by_hotkey(leaves)
    if len({leaf.hotkey for leaf in ordered}) != len(ordered):
        raise ValueError("a seal takes one leaf for each hotkey")
    weights = dict(sorted(_weights(ordered, uids).items()))
    vector = [(uid, round(weight * _CHAIN_WEIGHT_MAX)) for uid, weight in weights.items()]
    return Seal(merkle_root(ordered), weights, vector)


def _by_hotkey(leaves: Iterable[Leaf]) -> list[Leaf]:
    return sorted(leaves, key=lambda leaf: leaf.hotkey)


def _tree_hash(entries: Sequence[bytes]) -> bytes:
    if not entries:
        return hashlib.sha256().digest()
    if len(entries) == 1:
        return hashlib.sha256(b"\x00" + entries[0]).digest()
    split = 1 << ((len(entries) - 1).bit_length() - 1)  # the largest power of two below the count
    left, right = _tree_hash(entries[:split]), _tree_hash(entries[split:])
    return hashlib.sha256(b"\x01" + left + right).digest()


def _weights(leaves: Sequence[Leaf], uids: Mapping[str, int]) -> dict[int, float]:
    scores = {leaf.hotkey: float(value) for leaf in leaves if (value := value_of(leaf.outcome))}
    score_total = _compensated_sum(scores.values())
    shares = {
        uid: score / score_total
        for hotkey, score in scores.items()
        if (uid := uids.get(hotkey, BURN_UID)) != BURN_UID
    }
    paid = _compensated_sum(shares.values())
    if paid <= _NEGLIGIBLE:
        return {BURN_UID: 1.0}
    if 1 - paid > _NEGLIGIBLE:
        shares[BURN_UID] = 1 - paid
    share_total = _compensated_sum(shares.values())
    return {uid: share / share_total for uid, share in shares.items()}


def _compensated_sum(values: Iterable[float]) -> float:
    """Adds by Neumaier's method, which the built-in `sum` uses only from Python 3.12."""
    total = lost = 0.0
    for value in values:
        larger, smaller = (total, value) if abs(total) >= abs(value) else (value, total)
        total += value
        lost += (larger - total) + smaller
    return total + lost
