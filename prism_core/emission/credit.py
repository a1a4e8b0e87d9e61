"""What each hotkey has earned, before an emission mode decides who is paid."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from prism_core.outcome import NoScore, Outcome, Score


@dataclass(frozen=True)
class ScoreRow:
    """One finished submission, as emission sees it."""

    hotkey: str
    outcome: Outcome
    weight_eligible: bool
    """False for a run that this competition may not pay: its score counts as zero."""
    arch_id: str | None = None


def credits(rows: Iterable[ScoreRow]) -> dict[str, Outcome]:
    """Each hotkey's best score or, if it has none, its first absence. In hotkey order."""
    absences: dict[str, Outcome] = {}
    best: dict[str, int] = {}
    for row in rows:
        if isinstance(row.outcome, NoScore):
            absences.setdefault(row.hotkey, row.outcome)
        else:
            value = row.outcome.value if row.weight_eligible else 0
            best[row.hotkey] = max(value, best.get(row.hotkey, 0))
    return {
        hotkey: Score(best[hotkey]) if hotkey in best else absences[hotkey]
        for hotkey in sorted(best.keys() | absences.keys())
    }


def ranking(credits: Mapping[str, Outcome]) -> list[str]:
    """The hotkeys with a positive score, best first. A tie goes to the smaller hotkey."""
    positive = {
        hotkey: credit.value
        for hotkey, credit in credits.items()
        if isinstance(credit, Score) and credit.value > 0
    }
    return sorted(positive, key=lambda hotkey: (-positive[hotkey], hotkey))
