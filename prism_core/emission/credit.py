"""Works out each hotkey's credit, which is its best payable score, and pays hotkeys by rank.

The gateway shares out emission in proportion to the scores that it is sent, so a hotkey that is not
to be paid must be sent zero.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from prism_core.outcome import NoScore, Outcome, Score
from prism_core.ranking import Rank, is_within_margin, pay_order, score_key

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
    loss: float = 0.0
    """The sealed loss, which comes before the score in the order of pay."""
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


def credits(rows: Sequence[ScoreRow], margin: float) -> dict[str, Outcome]:
    """Returns each hotkey's best row's score, or else zero, or else its first `NoScore`."""
    found: dict[str, Outcome] = {}
    for row in rows:
        if isinstance(row.outcome, NoScore):
            found.setdefault(row.hotkey, row.outcome)
        else:
            found[row.hotkey] = Score(0)
    found |= {hotkey: Score(row.credit) for hotkey, row in best_rows(rows, margin).items()}
    return dict(sorted(found.items()))


def by_value(leaves: Mapping[str, Outcome]) -> list[str]:
    """Returns the hotkeys with a positive value, highest first, and the smaller of equals."""
    positive = [hotkey for hotkey, leaf in leaves.items() if leaf_value(leaf) > 0]
    return sorted(positive, key=lambda hotkey: score_key(leaf_value(leaves[hotkey]), hotkey))


def best_rows(rows: Iterable[ScoreRow], margin: float) -> dict[str, ScoreRow]:
    """Returns each hotkey's best row with a positive credit, in the order of pay."""
    paying = sorted((row for row in rows if row.credit > 0), key=lambda row: row.arch_id or "")
    best: dict[str, ScoreRow] = {}
    for row in pay_order(
        paying, lambda r: Rank(r.loss, r.credit, r.hotkey, r.submission_id), margin
    ):
        best.setdefault(row.hotkey, row)
    return best


def front_rows(rows: Iterable[ScoreRow], margin: float) -> list[ScoreRow]:
    """Returns the rows with a positive credit whose loss is within the margin of the lowest."""
    paying = [row for row in rows if row.credit > 0]
    lowest = min((row.loss for row in paying), default=0.0)
    return [row for row in paying if is_within_margin(row.loss, lowest, margin)]


def pay_only(credits: Mapping[str, Outcome], paid: Mapping[str, int]) -> dict[str, Outcome]:
    """Replaces each positive credit with what it is paid, or zero. A `NoScore` is left as it is."""
    return {**credits, **{hotkey: Score(paid.get(hotkey, 0)) for hotkey in by_value(credits)}}


def leaf_value(outcome: Outcome | None) -> int:
    """Returns the weight that the gateway gives an outcome."""
    return outcome.value if isinstance(outcome, Score) else 0


def pay_podium(credits: Mapping[str, Outcome], podium: Sequence[str]) -> dict[str, Outcome]:
    """Pays the podium's hotkeys all, half and a quarter of their scores, and at least 1."""
    paid = {
        hotkey: max(1, leaf_value(credits[hotkey]) * bps // BPS)
        for hotkey, bps in zip(podium, _PODIUM_BPS, strict=False)
    }
    return pay_only(credits, paid)


def split_with_owner(
    leaves: Mapping[str, Outcome],
    best: Mapping[str, ScoreRow],
    *,
    owner_bps: int,
    arch_owners: Mapping[str, str],
) -> dict[str, Outcome]:
    """Moves a cut of the winner's leaf to whoever first published the winning architecture.

    Only the architecture of the row that won counts: the winner's other submissions earned nothing
    to share. The cut adds to what the owner has earned, even if the owner has left the subnet.
    """
    winner = next(iter(by_value(leaves)), None)
    if winner is None:
        return dict(leaves)
    arch_id = best[winner].arch_id
    owner = arch_owners.get(arch_id) if arch_id else None
    prize = leaf_value(leaves[winner])
    cut = prize * min(owner_bps, MAX_OWNER_BPS) // BPS
    if owner is None or owner == winner or cut <= 0:
        return dict(leaves)
    return {**leaves, winner: Score(prize - cut), owner: Score(leaf_value(leaves.get(owner)) + cut)}
