"""Decides who is champion under the `sig` emission mode, from one epoch to the next.

The champion is always one of the front: the entries whose sealed loss is within the margin of the
lowest. A champion that falls out of the front loses the title to the first in the order of pay.

Within the front, a challenger must pass two tests. Its credit must exceed the champion's, and then
it must win the paired test. A long-standing champion is easier to beat on credit, but the paired
test never gets easier, because that would let noise take the title.

A winning score is more often lucky than not, and scores never expire. So the champion is re-run in
randomly drawn epochs, and if it does clearly worse it is treated as having the longest tenure.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from pydantic import Field

from prism_core.emission import shares
from prism_core.emission.credit import BPS, ScoreRow, best_rows, credits, front_rows
from prism_core.emission.paired import NoVerdict, PairedSeries, PairedVerdict, paired_test
from prism_core.outcome import Score
from prism_core.ranking import LOSS_MARGIN
from prism_core.record import Record

PAIRED_METRICS = tuple(
    f"org.g1.bits_per_byte_{domain}" for domain in ("prose", "code", "math", "fresh_crawl")
)
"""The first of these to give a verdict decides. Trying all four would give noise four chances."""

_DAY_MS = 86_400_000
_WHY_NO_VERDICT = {
    NoVerdict.SLICE_MISMATCH: "has not been measured on the same slice as the champion",
    NoVerdict.NO_OVERLAP: "shares no measured item with the champion",
    NoVerdict.NOT_ENOUGH_DECIDED: "differs from the champion on too few items",
}

_DOMAIN = b"base-prism-champion-audit-v1"
_FNV_OFFSET = 0xCBF29CE484222325
_FNV_PRIME = 0x100000001B3
_Z_95_ONE_SIDED = 1.645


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
    rows: Sequence[ScoreRow],
    members: Collection[str],
    previous: Standing,
    now_ms: int,
    margin: float = LOSS_MARGIN,
) -> Standing:
    """Judges every challenge and shares out the epoch. Pass only the rows of `members`."""
    best, front = best_rows(rows, margin), front_rows(rows, margin)
    if not best:
        return Standing(note="No submission has a positive score, so everything burns.")

    title = _carried_title(previous, members, now_ms)
    paying = [row for row in rows if row.credit > 0]
    if not all(row.contamination_checked for row in paying):
        note = "A scored run was not checked for contamination, so everything burns."
        return title.model_copy(update={"note": note})

    defender, first = _defender(rows, title, margin), next(iter(best.values()))
    days = _counted_days(title, defender)
    if title.champion is None:
        challenge, note = None, "The title was vacant and goes to the best entry."
    elif defender.credit > 0 and defender not in front:
        challenge = shares.Challenge(
            first.hotkey, displaces=True, mean_gap=defender.loss - first.loss
        )
        note = "A challenger took the title, as the champion's sealed loss is outside the margin."
    else:
        challenge, note = _hear(defender, _contenders(front, defender, days))
    axes = [shares.AxisScore(a, row.hotkey, v) for row in front for a, v in row.axes.items()]
    plan = shares.sig_plan(
        credits(rows, margin),
        order=list(best),
        incumbent=title.champion,
        tenure_days=days,
        challenger=challenge,
        axis_scores=axes,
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


def awaiting_rerun(
    rows: Iterable[ScoreRow], standing: Standing | None, margin: float = LOSS_MARGIN
) -> list[str]:
    """Returns the slices on which the champion must be re-run before challenges can be judged.

    The best challenger's slice comes first. Pass only the rows of hotkeys that are registered.
    """
    if standing is None or standing.champion is None:
        return []
    rows = list(rows)
    defender = _defender(rows, standing, margin)
    contenders = _contenders(front_rows(rows, margin), defender, _counted_days(standing, defender))
    slices = dict.fromkeys(row.own_slice for row in contenders)
    return [slice_id for slice_id in slices if slice_id and slice_id not in defender.measurements]


def compare(champion: ScoreRow, challenger: ScoreRow) -> PairedVerdict | NoVerdict:
    """Runs the paired test on the slice of the challenger's own run."""
    slice_id = challenger.own_slice
    if not slice_id or slice_id not in champion.measurements:
        return NoVerdict.SLICE_MISMATCH
    lacking = NoVerdict.NO_OVERLAP
    for metric in PAIRED_METRICS:
        result = paired_test(
            PairedSeries(slice_id, champion.measurements[slice_id].get(metric, {})),
            PairedSeries(slice_id, challenger.measurements[slice_id].get(metric, {})),
            lower_is_better=True,
        )
        if isinstance(result, PairedVerdict):
            return result
        if result is NoVerdict.NOT_ENOUGH_DECIDED:
            lacking = result
    return lacking


def _carried_title(previous: Standing, members: Collection[str], now_ms: int) -> Standing:
    """Returns the title with no shares yet. It is vacant if the champion has left the subnet."""
    if previous.champion is None or previous.champion not in members:
        return Standing()
    crowned_at_ms = now_ms if previous.crowned_at_ms is None else previous.crowned_at_ms
    return Standing(
        champion=previous.champion,
        champion_submission=previous.champion_submission,
        crowned_at_ms=crowned_at_ms,
        tenure_days=max(0, now_ms - crowned_at_ms) // _DAY_MS,
    )


def _defender(rows: Sequence[ScoreRow], title: Standing, margin: float) -> ScoreRow:
    """Returns the champion's best row or, if it has no credit left, the row that last defended."""
    hotkey, submission_id = title.champion or "", title.champion_submission or ""
    own = [row for row in rows if row.hotkey == hotkey]
    unmeasured = ScoreRow(hotkey, Score(0), weight_eligible=False, submission_id=submission_id)
    last = next((row for row in own if row.submission_id == submission_id), unmeasured)
    return best_rows(rows, margin).get(hotkey, last)


def _counted_days(title: Standing, defender: ScoreRow) -> int:
    return shares.FULL_DECAY_DAYS if defender.regressed else title.tenure_days


def _contenders(front: Iterable[ScoreRow], defender: ScoreRow, days: int) -> list[ScoreRow]:
    """Returns the challengers of the front that have enough credit, the highest first."""
    bar = defender.credit * shares.tenure_multiplier_bps(days)
    rivals = best_rows((row for row in front if row.hotkey != defender.hotkey), margin=1)
    return [row for row in rivals.values() if row.credit * BPS > bar]


def _hear(
    defender: ScoreRow, contenders: Iterable[ScoreRow]
) -> tuple[shares.Challenge | None, str]:
    """Returns the first challenge to succeed, and a note. A failure does not block the others."""
    failures = []
    for row in contenders:
        result = compare(defender, row)
        if isinstance(result, NoVerdict):
            failures.append(f"the best challenger {_WHY_NO_VERDICT[result]}")
        elif not result.displaces:
            failures.append("the best challenger did not pass the paired test")
        else:
            return shares.Challenge(row.hotkey, displaces=True, mean_gap=result.mean_gap), (
                f"A challenger took the title, winning {result.n_wins} of {result.n_decided} "
                f"decided items by a mean of {result.mean_gap:.4f} bits per byte."
            )
    why = failures[0] if failures else "no challenger has enough credit"
    return None, f"The champion holds: {why}."


class RerunDraw(NamedTuple):
    draw_bps: int
    due: bool


def rerun_draw(epoch: int, slice_id: str, champion: str, probability_bps: int = 5000) -> RerunDraw:
    """Draws whether to re-run the champion in this epoch. Anyone who knows the slice can check.

    FNV-1a is not a keyed hash: the draw is only as hard to foresee as the slice id is to guess.
    """
    state = _FNV_OFFSET
    for byte in _DOMAIN + epoch.to_bytes(8, "big") + slice_id.encode() + champion.encode():
        state = (state ^ byte) * _FNV_PRIME % 2**64
    draw_bps = (state ^ state >> 32) % BPS
    return RerunDraw(draw_bps, due=draw_bps < probability_bps)


def judge_rerun(prior: float, remeasured: float, se: float) -> Literal["Holds", "Regressed"]:
    """Judges whether a score fell by more than noise. A failed measurement counts as holding."""
    measured = all(map(math.isfinite, (prior, remeasured, se))) and se >= 0
    return "Regressed" if measured and prior - remeasured > _Z_95_ONE_SIDED * se else "Holds"
