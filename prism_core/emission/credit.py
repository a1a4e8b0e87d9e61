"""What each hotkey has earned, before an emission mode decides who is paid.

Who is paid. The gateway shares out by score, so all who go unpaid are collapsed to zero.

The part of the winner's leaf that goes to whoever first published its architecture.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from prism_core.eligibility import rank_key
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
    return sorted(positive, key=lambda hotkey: rank_key(positive[hotkey], hotkey))


def best_rows(rows: Iterable[ScoreRow]) -> dict[str, ScoreRow]:
    """The row behind each positive credit, in rank order, whatever order the rows come in."""
    best: dict[str, ScoreRow] = {}
    for row in sorted(
        rows, key=lambda r: (rank_key(r.credit, r.hotkey, r.submission_id), r.arch_id or "")
    ):
        if row.credit > 0:
            best.setdefault(row.hotkey, row)
    return best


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
