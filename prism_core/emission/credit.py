"""What each hotkey has earned, before an emission mode decides who is paid."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from prism_core.outcome import NoScore, Outcome, Score

Measurement = Mapping[str, Mapping[str, float]]
"""One model on one slice of the exam: metric, then cluster, to value."""


@dataclass(frozen=True)
class ScoreRow:
    """One finished submission, as emission sees it."""

    hotkey: str
    outcome: Outcome
    weight_eligible: bool
    """False for a run that this competition may not pay: its score counts as zero."""
    arch_id: str | None = None
    submission_id: str = ""
    contamination_checked: bool = False
    """Whether the run was compared with a private mirror. Silence is not evidence."""
    axes: Mapping[str, float] = field(default_factory=dict)
    """The group scores g1 to g8 of a composite that passed its gates, else empty."""
    measurements: Mapping[str, Measurement] = field(default_factory=dict)
    """By slice id: the slice of the submission's own run first, then its re-runs."""
    regressed: bool = False
    """Whether a re-run found the model worse than it was first measured."""

    @property
    def credit(self) -> int:
        """What the row can be paid for."""
        return self.outcome.value if self.weight_eligible and isinstance(self.outcome, Score) else 0

    @property
    def own_slice(self) -> str:
        """The slice of the submission's own run, or empty if it has none."""
        return next(iter(self.measurements), "")


def credits(rows: Iterable[ScoreRow]) -> dict[str, Outcome]:
    """Each hotkey's best score or, if it has none, its first absence. In hotkey order."""
    absences: dict[str, Outcome] = {}
    best: dict[str, int] = {}
    for row in rows:
        if isinstance(row.outcome, NoScore):
            absences.setdefault(row.hotkey, row.outcome)
        else:
            best[row.hotkey] = max(row.credit, best.get(row.hotkey, 0))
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


def best_rows(rows: Iterable[ScoreRow]) -> dict[str, ScoreRow]:
    """The row behind each positive credit, in rank order, whatever order the rows come in."""
    best: dict[str, ScoreRow] = {}
    for row in sorted(rows, key=lambda r: (-r.credit, r.hotkey, r.submission_id, r.arch_id or "")):
        if row.credit > 0:
            best.setdefault(row.hotkey, row)
    return best
