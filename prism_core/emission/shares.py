"""Divides a `sig` epoch among the champion, the runners-up, the frontier and the burn.

The frontier is the hotkeys that are best on some group of the battery. What is not shared burns.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from prism_core.emission.credit import BPS, by_value, pay_only
from prism_core.outcome import SCORE_MAX, Outcome

PREMIUM_GAP = 0.02
"""The mean gap that earns more than the floor: a marginal win moves only the title."""
FULL_DECAY_DAYS = 134
"""The tenure from which the multiplier falls no further."""
LEAF_PER_BPS = SCORE_MAX // BPS

_PREMIUM_BPS = 6000
_FLOOR_BPS = 5000
_BAND_BPS = (1500, 1000, 500)
_FRONTIER_BPS = 1000
_FRONTIER_SLOTS = 5
_TAIL_BPS = 100


@dataclass(frozen=True)
class Challenge:
    hotkey: str
    displaces: bool
    mean_gap: float


@dataclass(frozen=True)
class AxisScore:
    axis: str
    hotkey: str
    value: float
    gates_ok: bool = True


@dataclass(frozen=True)
class SharePlan:
    champion: str | None
    displaced: bool
    shares_bps: dict[str, int]

    @property
    def burn_bps(self) -> int:
        """The unpaid share. Smoothing rounds up, so the shares may slightly pass the whole."""
        return max(0, BPS - sum(self.shares_bps.values()))


def tenure_multiplier_bps(tenure_days: int) -> int:
    """Returns the factor on a champion's share and credit. It falls 0.15% a day, down to 80%."""
    return max(8000, BPS - 15 * tenure_days)


def sig_plan(
    credits: Mapping[str, Outcome],
    *,
    incumbent: str | None,
    tenure_days: int,
    challenger: Challenge | None,
    axis_scores: Iterable[AxisScore],
    previous_bps: Mapping[str, int],
    contamination_checked: bool,
    order: Sequence[str] | None = None,
) -> SharePlan:
    """Returns one epoch's shares. `tenure_days` is the incumbent's; a new champion has none.

    `order` holds the hotkeys with a credit in the order of pay. Without it, the credits decide.
    """
    ranked = by_value(credits) if order is None else order
    if not ranked or not contamination_checked:
        return SharePlan(champion=None, displaced=False, shares_bps={})

    if incumbent is None:
        champion, share = ranked[0], _FLOOR_BPS
    elif challenger is not None and challenger.displaces:
        champion = challenger.hotkey
        share = _PREMIUM_BPS if challenger.mean_gap >= PREMIUM_GAP else _FLOOR_BPS
    else:
        champion, share = incumbent, _FLOOR_BPS * tenure_multiplier_bps(tenure_days) // BPS

    shares = Counter({champion: share})
    runners_up = [hotkey for hotkey in ranked if hotkey != champion]
    shares.update(dict(zip(runners_up, _BAND_BPS, strict=False)))
    slots = _frontier_slots(axis_scores, champion)
    shares.update({hotkey: _FRONTIER_BPS // len(slots) for hotkey in slots})
    smoothed = sorted(_smoothed(shares, previous_bps).items())
    paid = {hotkey: bps for hotkey, bps in smoothed if bps > _TAIL_BPS and hotkey in ranked}
    return SharePlan(champion, displaced=incumbent not in (None, champion), shares_bps=paid)


def share_leaves(
    credits: Mapping[str, Outcome], shares_bps: Mapping[str, int]
) -> dict[str, Outcome]:
    """Returns the shares as leaves, on the scale of scores. The burn leaf is not included."""
    return pay_only(credits, {hotkey: bps * LEAF_PER_BPS for hotkey, bps in shares_bps.items()})


def _frontier_slots(scores: Iterable[AxisScore], champion: str) -> list[str]:
    """Returns the hotkeys that are best on some axis. Unlike novelty, renaming cannot fake that."""
    valid = (score for score in scores if score.gates_ok and math.isfinite(score.value))
    holders: dict[str, str] = {}
    for score in sorted(valid, key=lambda score: (-score.value, score.hotkey)):
        holders.setdefault(score.axis, score.hotkey)
    held = Counter(hotkey for hotkey in holders.values() if hotkey != champion)
    return sorted(held, key=lambda hotkey: (-held[hotkey], hotkey))[:_FRONTIER_SLOTS]


def _smoothed(shares: Mapping[str, int], previous: Mapping[str, int]) -> Mapping[str, int]:
    """Averages the shares with the last epoch's, so one odd round cannot swing the emission."""
    if not previous:
        return shares
    return {
        hotkey: (shares.get(hotkey, 0) + previous.get(hotkey, 0) + 1) // 2
        for hotkey in shares.keys() | previous.keys()
    }
