"""Computes an epoch's whole emission, as a pure function of what is stored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from prism_core.emission.credit import (
    ScoreRow,
    best_rows,
    credits,
    leaf_value,
    pay_podium,
    split_with_owner,
)
from prism_core.emission.crown import Standing, next_standing
from prism_core.emission.shares import LEAF_PER_BPS, share_leaves
from prism_core.metagraph import BURN_UID
from prism_core.outcome import NoScore, Outcome, Reason, Score
from prism_core.ranking import LOSS_MARGIN


@dataclass(frozen=True)
class Emission:
    outcomes: dict[str, Outcome]
    """Exactly one for each hotkey of the epoch, in hotkey order, as a seal requires."""
    standing: Standing | None
    """None unless the mode is `sig`."""
    warnings: list[str]


def emit_epoch(
    rows: Iterable[ScoreRow],
    uids: Mapping[str, int],
    *,
    mode: str,
    margin: float = LOSS_MARGIN,
    owner_bps: int,
    arch_owners: Mapping[str, str],
    previous: Standing | None,
    now_ms: int,
) -> Emission:
    """Returns the outcome for each hotkey of `uids`. A mode other than `top3` or `sig` is `wta`.

    Other hotkeys are dropped before ranking. Scores never expire, so a champion who had left the
    subnet would otherwise burn the whole emission until someone beat them.

    `previous` is the standing of the last earlier epoch, never of this one, so that calling again
    within an epoch does not smooth the shares twice.
    """
    rows = [row for row in rows if row.hotkey in uids]
    earned, best = credits(rows, margin), best_rows(rows, margin)
    standing, burn = None, 0
    if mode == "sig":
        standing = next_standing(rows, uids, previous or Standing(), now_ms, margin)
        leaves, burn = share_leaves(earned, standing.shares_bps), standing.burn_bps * LEAF_PER_BPS
    else:
        leaves = pay_podium(earned, list(best)[: 3 if mode == "top3" else 1])
    leaves = split_with_owner(leaves, best, owner_bps=owner_bps, arch_owners=arch_owners)
    burn += sum(leaf_value(leaf) for hotkey, leaf in leaves.items() if hotkey not in uids)

    absent = NoScore(Reason.NOT_ATTEMPTED)
    outcomes = {hotkey: leaves.get(hotkey, absent) for hotkey in sorted(uids)}
    if not burn:
        return Emission(outcomes, standing, [])

    # The gateway scales the leaves to sum to one, so what has no leaf is shared out, not burnt.
    sink = next((hotkey for hotkey in outcomes if uids[hotkey] == BURN_UID), None)
    if sink is None or leaf_value(earned.get(sink)) > 0:
        why = "is not in the metagraph" if sink is None else "has a score of its own"
        warning = f"No burn leaf: uid {BURN_UID} {why}, so any paid leaves absorb the remainder."
        return Emission(outcomes, standing, [warning])
    outcomes[sink] = Score(leaf_value(outcomes[sink]) + burn)
    return Emission(outcomes, standing, [])
