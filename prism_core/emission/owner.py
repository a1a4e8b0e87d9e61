"""The part of the winner's leaf that goes to whoever first published its architecture."""

from collections.abc import Iterable, Mapping

from prism_core.emission.collapse import BPS, leaf_value
from prism_core.emission.credit import ScoreRow, best_rows, ranking
from prism_core.outcome import Outcome, Score

MAX_OWNER_BPS = 5000


def split_with_owner(
    leaves: Mapping[str, Outcome],
    rows: Iterable[ScoreRow],
    *,
    owner_bps: int,
    arch_owners: Mapping[str, str],
) -> dict[str, Outcome]:
    """Move a cut of the largest leaf to the owner, on top of what the owner has earned.

    Only the architecture of the row that won counts: the winner's other submissions earned
    nothing to share. The owner gains a leaf if it had none, even when it has left the subnet.
    """
    winner = next(iter(ranking(leaves)), None)
    if winner is None:
        return dict(leaves)
    arch_id = best_rows(rows)[winner].arch_id
    owner = arch_owners.get(arch_id) if arch_id else None
    prize = leaf_value(leaves[winner])
    cut = prize * min(owner_bps, MAX_OWNER_BPS) // BPS
    if owner is None or owner == winner or cut <= 0:
        return dict(leaves)
    return {**leaves, winner: Score(prize - cut), owner: Score(leaf_value(leaves.get(owner)) + cut)}
