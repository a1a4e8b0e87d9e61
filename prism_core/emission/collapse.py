"""Who is paid. The gateway shares out by score, so all who go unpaid are collapsed to zero."""

from collections.abc import Collection, Iterable, Mapping

from prism_core.emission.credit import ScoreRow, credits, ranking
from prism_core.outcome import NoScore, Outcome, Reason, Score

BPS = 10_000
"""The whole, in basis points."""
_PODIUM_BPS = (10_000, 5000, 2500)


def pay_only(credits: Mapping[str, Outcome], paid: Mapping[str, int]) -> dict[str, Outcome]:
    """Every positive credit becomes its pay, or zero. Absences stay as they are."""
    return {**credits, **{hotkey: Score(paid.get(hotkey, 0)) for hotkey in ranking(credits)}}


def winner_take_all(credits: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """The best hotkey keeps its score."""
    return _pay_ranks(credits, _PODIUM_BPS[:1])


def top3(credits: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """The best three keep all, half and a quarter of their scores, and never less than 1."""
    return _pay_ranks(credits, _PODIUM_BPS)


def leaf_value(outcome: Outcome | None) -> int:
    """The weight that the gateway gives an outcome."""
    return outcome.value if isinstance(outcome, Score) else 0


def _pay_ranks(credits: Mapping[str, Outcome], kept_bps: Iterable[int]) -> dict[str, Outcome]:
    paid = {
        hotkey: max(1, leaf_value(credits[hotkey]) * bps // BPS)
        for hotkey, bps in zip(ranking(credits), kept_bps, strict=False)
    }
    return pay_only(credits, paid)


def epoch_outcomes(rows: Iterable[ScoreRow], expected: Collection[str]) -> dict[str, Outcome]:
    """Exactly one outcome for each expected hotkey, in hotkey order, as a seal requires.

    Other hotkeys are dropped before ranking. Scores never expire, so a champion who had left the
    subnet would otherwise burn the whole emission until someone beat them.
    """
    members = set(expected)
    outcomes = winner_take_all(credits(row for row in rows if row.hotkey in members))
    absent = NoScore(Reason.NOT_ATTEMPTED)
    return {hotkey: outcomes.get(hotkey, absent) for hotkey in sorted(members)}
