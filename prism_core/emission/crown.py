"""Who holds the title under `sig`, from one epoch to the next.

A challenger has two bars to clear. Its credit must pass the champion's, or the title could move
on language modelling alone while benchmarks are what is scored. Tenure lowers that bar. Then it
must win the paired test, whose bar never moves: easing that one would crown noise.

When the champion must prove itself again, and whether it did.

A winning score is a lucky draw more often than not, and it is carried for ever unless retested.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from pydantic import Field

from prism_core.emission.credit import BPS, ScoreRow, best_rows, credits
from prism_core.emission.paired import NoVerdict, Series, Verdict, paired_test
from prism_core.emission.shares import (
    FULL_DECAY_DAYS,
    AxisScore,
    Challenge,
    sig_plan,
    tenure_multiplier_bps,
)
from prism_core.outcome import Score
from prism_core.record import Record

PAIRED_METRICS = tuple(
    f"org.g1.bits_per_byte_{domain}" for domain in ("prose", "code", "math", "fresh_crawl")
)
"""The first of these that gives a verdict decides. Trying on would give noise four chances."""

_DAY_MS = 86_400_000
_WHY_NO_VERDICT = {
    NoVerdict.SLICE_MISMATCH: "has not been measured on the same slice as the champion",
    NoVerdict.NO_OVERLAP: "shares no measured item with the champion",
    NoVerdict.NOT_ENOUGH_DECIDED: "differs from the champion on too few items",
}


class Standing(Record):
    """How an epoch under `sig` came out, and all that the next one needs to know of it."""

    champion: str | None = None
    champion_submission: str | None = None
    """The submission that defends the title: the champion's best."""
    crowned_at_ms: int | None = None
    tenure_days: int = 0
    """Whole days since the crowning."""
    shares_bps: dict[str, int] = Field(default_factory=dict)
    """Each paid hotkey's share, before any cut for an architecture's owner."""
    burn_bps: int = BPS
    displaced: bool = False
    """Whether a challenger took the title in this epoch."""
    note: str = ""
    """One public sentence on why. It never names a slice, whose id is a secret."""


def next_standing(
    rows: Sequence[ScoreRow], members: Collection[str], previous: Standing, now_ms: int
) -> Standing:
    """Hear every challenge and share out the epoch. `rows` are those of `members` only."""
    best = best_rows(rows)
    if not best:
        return Standing(note="No submission has a positive score, so everything burns.")

    title = _carried_title(previous, members, now_ms)
    paying = [row for row in rows if row.credit > 0]
    if not all(row.contamination_checked for row in paying):
        note = "A scored run was not checked for contamination, so everything burns."
        return title.model_copy(update={"note": note})

    defender = _defender(rows, title)
    days = _counted_days(title, defender)
    if title.champion is None:
        challenge, note = None, "The title was vacant and goes to the best score."
    else:
        challenge, note = _hear(defender, _contenders(rows, defender, days))
    plan = sig_plan(
        credits(rows),
        incumbent=title.champion,
        tenure_days=days,
        challenger=challenge,
        axis_scores=[AxisScore(a, row.hotkey, v) for row in paying for a, v in row.axes.items()],
        previous_bps={key: bps for key, bps in previous.shares_bps.items() if key in members},
        contamination_checked=True,
    )
    assert plan.champion is not None
    held = plan.champion == title.champion
    return Standing(
        champion=plan.champion,
        champion_submission=best.get(plan.champion, defender).submission_id,
        crowned_at_ms=title.crowned_at_ms if held else now_ms,
        tenure_days=title.tenure_days if held else 0,
        shares_bps=plan.shares_bps,
        burn_bps=plan.burn_bps,
        displaced=plan.displaced,
        note=note,
    )


def awaiting_rerun(rows: Iterable[ScoreRow], standing: Standing | None) -> list[str]:
    """The slices on which the champion must be measured before a challenge can be heard.

    The best challenger's comes first. Pass only the rows of hotkeys that are still registered.
    """
    if standing is None or standing.champion is None:
        return []
    rows = list(rows)
    defender = _defender(rows, standing)
    contenders = _contenders(rows, defender, _counted_days(standing, defender))
    slices = dict.fromkeys(row.own_slice for row in contenders)
    return [slice_id for slice_id in slices if slice_id and slice_id not in defender.measurements]


def compare(champion: ScoreRow, challenger: ScoreRow) -> Verdict | NoVerdict:
    """The paired test on the slice of the challenger's own run."""
    slice_id = challenger.own_slice
    if not slice_id or slice_id not in champion.measurements:
        return NoVerdict.SLICE_MISMATCH
    lacking = NoVerdict.NO_OVERLAP
    for metric in PAIRED_METRICS:
        result = paired_test(
            Series(slice_id, champion.measurements[slice_id].get(metric, {})),
            Series(slice_id, challenger.measurements[slice_id].get(metric, {})),
            lower_is_better=True,
        )
        if isinstance(result, Verdict):
            return result
        if result is NoVerdict.NOT_ENOUGH_DECIDED:
            lacking = result
    return lacking


def _carried_title(previous: Standing, members: Collection[str], now_ms: int) -> Standing:
    """The title as this epoch finds it, with nothing shared out yet. Leaving vacates it."""
    if previous.champion is None or previous.champion not in members:
        return Standing()
    crowned_at_ms = now_ms if previous.crowned_at_ms is None else previous.crowned_at_ms
    return Standing(
        champion=previous.champion,
        champion_submission=previous.champion_submission,
        crowned_at_ms=crowned_at_ms,
        tenure_days=max(0, now_ms - crowned_at_ms) // _DAY_MS,
    )


def _defender(rows: Sequence[ScoreRow], title: Standing) -> ScoreRow:
    """The champion's best row. One that has lost its credit defends with the row it last did."""
    hotkey, submission_id = title.champion or "", title.champion_submission or ""
    own = [row for row in rows if row.hotkey == hotkey]
    unmeasured = ScoreRow(hotkey, Score(0), weight_eligible=False, submission_id=submission_id)
    last = next((row for row in own if row.submission_id == submission_id), unmeasured)
    return best_rows(own).get(hotkey, last)


def _counted_days(title: Standing, defender: ScoreRow) -> int:
    return FULL_DECAY_DAYS if defender.regressed else title.tenure_days


def _contenders(rows: Iterable[ScoreRow], defender: ScoreRow, days: int) -> list[ScoreRow]:
    """The challengers that clear the credit bar, in rank order."""
    bar = defender.credit * tenure_multiplier_bps(days)
    rivals = best_rows(row for row in rows if row.hotkey != defender.hotkey)
    return [row for row in rivals.values() if row.credit * BPS > bar]


def _hear(defender: ScoreRow, contenders: Iterable[ScoreRow]) -> tuple[Challenge | None, str]:
    """The first challenge to succeed, and a note. One that fails shields nobody."""
    failures = []
    for row in contenders:
        result = compare(defender, row)
        if isinstance(result, NoVerdict):
            failures.append(f"the best challenger {_WHY_NO_VERDICT[result]}")
        elif not result.displaces:
            failures.append("the best challenger did not pass the paired test")
        else:
            return Challenge(row.hotkey, displaces=True, mean_gap=result.mean_gap), (
                f"A challenger took the title, winning {result.n_wins} of {result.n_decided} "
                f"decided items by a mean of {result.mean_gap:.4f} bits per byte."
            )
    why = failures[0] if failures else "no challenger has enough credit"
    return None, f"The champion holds: {why}."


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
