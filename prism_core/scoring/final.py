"""Computes the score that a finished run is paid on."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from prism_core.errors import PrismError
from prism_core.outcome import NoScore, Outcome, Reason, Score
from prism_core.review import Similarity, Verdict
from prism_core.scoring.anchors import AnchorSet
from prism_core.scoring.composite import Composite, composite
from prism_core.scoring.lattices import g2_lattice, loss_lattice
from prism_core.scoring.readings import member, number, org_series
from prism_core.submission import Json

ScoringMode = Literal["benchmarks", "shadow", "composite", "bits_per_byte"]
"""What a score is: the mean G2 accuracy, the held-out bits a token, the composite's lower bound,
or the sealed loss."""
SCORING_VERSIONS: dict[ScoringMode, int] = {
    "benchmarks": 4,
    "shadow": 2,
    "composite": 3,
    "bits_per_byte": 5,
}


@dataclass(frozen=True)
class Rule:
    mode: ScoringMode
    anchors: AnchorSet | None = None
    """With anchors, every mode reports a composite, but only `composite` pays on it."""

    def __post_init__(self) -> None:
        if self.mode not in SCORING_VERSIONS:
            raise PrismError(f"no scoring mode {self.mode!r}; use {', '.join(SCORING_VERSIONS)}")
        if self.mode == "composite" and self.anchors is None:
            raise PrismError("composite scoring needs an anchor set")

    @property
    def name(self) -> str:
        """The mode, with the anchor set's version if the anchors decide the score."""
        if self.mode == "composite" and self.anchors:
            return f"composite-v{self.anchors.version}"
        return self.mode

    @property
    def version(self) -> int:
        return SCORING_VERSIONS[self.mode]


@dataclass(frozen=True)
class Scored:
    outcome: Outcome
    composite: Composite | None = None
    """Only for a run that was scored on its merits, by a rule with anchors."""
    why: str | None = None
    """What was lacking, for a NoScore."""


def final_score(
    submission_id: str,
    metrics: Json,
    verdict: Verdict | None,
    *,
    rule: Rule,
    required: Collection[str],
    similarity: Similarity | None = None,
    require_private: bool = False,
    sealed_loss: float | None = None,
) -> Scored:
    """Returns the run's score: zero for a cheat, and a NoScore if its review or exam has a gap.

    `required` names the metrics that must be present, because leaving out a hard task would raise
    the mean. A gap in the exam is our fault and not the miner's, but it does not excuse a cheat.
    """
    if verdict is None:
        return _unscored("the run has not been reviewed")
    if (bits_per_token := number(metrics.get("bpb"))) is None:
        return _unscored("the run has no held-out loss")
    is_copy = similarity is not None and similarity.is_copy
    if member(metrics, "cheatguard", "findings") or not verdict.is_clean or is_copy:
        return Scored(Score(0))
    if lacking := set(required) - org_series(metrics).keys():
        return _unscored(f"the exam lacked a task that is scored: {', '.join(sorted(lacking))}")
    checked = member(metrics, "battery", "mirror_defence", "contamination_checked")
    if require_private and checked is not True:
        return _unscored("the exam had no private mirror to check for contamination")

    result = composite(metrics, rule.anchors, submission_id) if rule.anchors else None
    match rule.mode:
        case "benchmarks":
            value = g2_lattice(metrics)
        case "shadow":
            value = loss_lattice(bits_per_token)
        case "bits_per_byte":  # a claim has no sealed loss, and is scored on the validation cut
            loss = number(metrics.get("bits_per_byte")) if sealed_loss is None else sealed_loss
            if loss is None:
                return _unscored("the run has no held-out loss")
            value = loss_lattice(loss)
        case "composite":
            value = (result.lattice if result else None) or 0
    return Scored(Score(value), result)


def _unscored(why: str) -> Scored:
    return Scored(NoScore(Reason.CHALLENGE_INTERNAL), why=why)
