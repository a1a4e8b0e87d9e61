"""Works out each hotkey's credit, which is its best payable score, and pays hotkeys by rank.

The gateway shares out emission in proportion to the scores that it is sent, so a hotkey that is not
to be paid must be sent zero.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from prism_core.eligibility import rank_key
from prism_core.outcome import NoScore, Outcome, Score

Measurement = Mapping[str, Mapping[str, float]]
"""One model's values on one slice (one draw of the exam), by metric and then by cluster."""

BPS = 10_000
"""The whole, in basis points."""
_PODIUM_BPS = (10_000, 5000, 2500)

MAX_OWNER_BPS = 5000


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
    """Whether the run's results on public and private rows were compared."""
    axes: Mapping[str, float] = field(default_factory=dict)
    """The group scores g1 to g8 of a composite that passed its gates, else empty."""
    measurements: Mapping[str, Measurement] = field(default_factory=dict)
    """The measurements by slice id: the submission's own run first, then its re-runs."""
    regressed: bool = False
    """Whether a re-run found the model worse than it was first measured."""

    @property
    def credit(self) -> int:
        """What the row can be paid for."""
        return leaf_value(self.outcome) if self.weight_eligible else 0

    @property
    def own_slice(self) -> str:
        """The slice of the submission's own run, or empty if it has none."""
        return next(iter(self.measurements), "")


def credits(rows: Iterable[ScoreRow]) -> dict[str, Outcome]:
    """Returns each hotkey's best score, or else its first `NoScore`, in hotkey order."""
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
    """Returns the hotkeys with a positive score, best first. A tie goes to the smaller hotkey."""
    positive = [hotkey for hotkey, credit in credits.items() if leaf_value(credit) > 0]
    return sorted(positive, key=lambda hotkey: rank_key(leaf_value(credits[hotkey]), hotkey))


def best_rows(rows: Iterable[ScoreRow]) -> dict[str, ScoreRow]:
    """Returns each hotkey's best row with a positive credit, in rank order."""
    best: dict[str, ScoreRow] = {}
    for row in sorted(
        rows, key=lambda r: (rank_key(r.credit, r.hotkey, r.submission_id), r.arch_id or "")
    ):
        if row.credit > 0:
            best.setdefault(row.hotkey, row)
    return best


def pay_only(credits: Mapping[str, Outcome], paid: Mapping[str, int]) -> dict[str, Outcome]:
    """Replaces each positive credit with what it is paid, or zero. A `NoScore` is left as it is."""
    return {**credits, **{hotkey: Score(paid.get(hotkey, 0)) for hotkey in ranking(credits)}}


def leaf_value(outcome: Outcome | None) -> int:
    """Returns the weight that the gateway gives an outcome."""
    return outcome.value if isinstance(outcome, Score) else 0


def pay_podium(credits: Mapping[str, Outcome], *, places: int) -> dict[str, Outcome]:
    """Pays the first `places` hotkeys all, half and a quarter of their scores, and at least 1."""
    paid = {
        hotkey: max(1, leaf_value(credits[hotkey]) * bps // BPS)
        for hotkey, bps in zip(ranking(credits), _PODIUM_BPS[:places], strict=False)
    }
    return pay_only(credits, paid)


def split_with_owner(
    leaves: Mapping[str, Outcome],
    rows: Iterable[ScoreRow],
    *,
    owner_bps: int,
    arch_owners: Mapping[str, str],
) -> dict[str, Outcome]:
    """Moves a cut of the winner's leaf to whoever first published the winning architecture.

    Only the architecture of the row that won counts: the winner's other submissions earned nothing
    to share. The cut adds to what the owner has earned, even if the owner has left the subnet.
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
