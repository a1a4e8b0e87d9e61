"""Who is paid. The gateway shares out by score, so all who go unpaid are collapsed to zero."""

from collections.abc import Collection, Iterable, Mapping

from prism_core.emission.credit import ScoreRow, credits, ranking
from prism_core.outcome import NoScore, Outcome, Reason, Score


def winner_take_all(credits: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """The best hotkey keeps its score and the others get zero. Absences stay as they are."""
    return {**credits, **dict.fromkeys(ranking(credits)[1:], Score(0))}


def epoch_outcomes(rows: Iterable[ScoreRow], expected: Collection[str]) -> dict[str, Outcome]:
    """Exactly one outcome for each expected hotkey, in hotkey order, as a seal requires.

    Other hotkeys are dropped before ranking. Scores never expire, so a champion who had left the
    subnet would otherwise burn the whole emission until someone beat them.
    """
    members = set(expected)
    outcomes = winner_take_all(credits(row for row in rows if row.hotkey in members))
    absent = NoScore(Reason.NOT_ATTEMPTED)
    return {hotkey: outcomes.get(hotkey, absent) for hotkey in sorted(members)}
