"""When the champion must prove itself again, and whether it did.

A winning score is a lucky draw more often than not, and it is carried for ever unless retested.
"""

import math
from typing import Literal, NamedTuple

from prism_core.emission.collapse import BPS

_DOMAIN = b"base-prism-champion-audit-v1"
_FNV_OFFSET = 0xCBF29CE484222325
_FNV_PRIME = 0x100000001B3
_Z_95 = 1.645


class Draw(NamedTuple):
    draw_bps: int
    due: bool


def audit_draw(epoch: int, slice_id: str, champion: str, probability_bps: int = 5000) -> Draw:
    """Whether to re-run the champion in this epoch. Anyone can check it once the slice is known.

    FNV-1a is not a keyed hash: the draw is only as hard to foresee as the slice id is to guess.
    """
    state = _FNV_OFFSET
    for byte in _DOMAIN + epoch.to_bytes(8, "big") + slice_id.encode() + champion.encode():
        state = (state ^ byte) * _FNV_PRIME % 2**64
    draw_bps = (state ^ state >> 32) % BPS
    return Draw(draw_bps, due=draw_bps < probability_bps)


def judge_rerun(prior: float, remeasured: float, se: float) -> Literal["Holds", "Regressed"]:
    """Whether a score, higher being better, fell beyond noise. A failed measurement never did."""
    measured = all(map(math.isfinite, (prior, remeasured, se))) and se >= 0
    return "Regressed" if measured and prior - remeasured > _Z_95 * se else "Holds"
