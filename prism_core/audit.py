"""Decides what an audit concludes. docs/scoring.md explains it to miners.

An audit examines the claimed checkpoint again, and then trains the entry again from its patch. The
thresholds decide only who is called a cheat. A lie too small to cross them gains nothing either,
because only the results of the operator's own training are paid.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from pydantic import Field

from prism_core.record import Record
from prism_core.review import Finding
from prism_core.scoring.ceiling import TaskResult, standard_error
from prism_core.submission import Json

FLIPS_BY_CHANCE = 1e-4
"""Rounding flips close answers equally often both ways. Fourteen flips one way are this rare."""
FAR_NATS = 2.0
"""bf16 moves a token's log-probability by up to 0.4, and by 0.9 where it reroutes an expert."""
LOSS_TOLERANCE, RETRAINED_LOSS_TOLERANCE = 0.01, 0.03
"""Fractions of the loss. Rounding cancels in a mean, but in training it acts like a new seed."""
LEAD_STANDARD_ERRORS = 3.7
"""Two honest runs on two draws differ by this much, in the claim's favour, once in 10,000 times."""
HELDOUT = "held-out text"


class Marked(NamedTuple):
    """An answered item that is right or wrong."""

    right: bool
    logprobs: Sequence[float] = ()


class MarkedExam(NamedTuple):
    """One model's answers to an exam. What it left unanswered is absent."""

    marks: Mapping[str, Marked]
    bits_per_byte: Mapping[str, Mapping[str, float]]
    """The loss on each text, by kind of text and then by id."""


class Flips(Record):
    gained: int
    """Answers that were right as claimed, and wrong when checked."""
    lost: int

    @property
    def is_one_sided(self) -> bool:
        return at_least(self.gained, self.gained + self.lost, 0.5) < FLIPS_BY_CHANCE


class Gap(Record):
    """How much better the claimed answers are than the checked ones, on their shared items."""

    items: int
    flips: Flips
    far_flips: Flips
    """Flips that were not near-ties. They are counted apart, so honest flips cannot hide them."""
    loss_gains: dict[str, float]
    """How far the claimed loss is below the checked loss, as a fraction, by kind of text."""


class Lead(Record):
    """How far the claimed mean G2 accuracy is above the verified one, and how far it may be."""

    accuracy: float
    limit: float


class AuditReport(Record):
    """An audit's public result: counts, and no items. An exam that was not run is absent."""

    pod_manifest_sha256: str
    pod_gap: Gap | None = None
    untrained: Json = Field(default_factory=dict)
    """Empty, except in stored audits that also examined the model without its weights."""
    retrained_gap: Gap | None = None
    """The claim against its verification. The two share no items, so it compares only losses."""
    g2_lead: Lead | None = Field(default=None, exclude_if=lambda lead: lead is None)
    findings: list[Finding] = Field(default_factory=list)


def gap_between(claimed: MarkedExam, checked: MarkedExam) -> Gap:
    both = [(mark, checked.marks[id]) for id, mark in claimed.marks.items() if id in checked.marks]
    far = [
        (one, other)
        for one, other in both
        if any(abs(a - b) > FAR_NATS for a, b in zip(one.logprobs, other.logprobs, strict=False))
    ]
    gains = {}
    for kind, losses in checked.bits_per_byte.items():
        claims = claimed.bits_per_byte.get(kind, {})
        shared = losses.keys() & claims.keys()
        if shared and (loss := fmean(losses[id] for id in shared)) > 0:
            gains[kind] = 1 - fmean(claims[id] for id in shared) / loss
    return Gap(items=len(both), flips=_flips(both), far_flips=_flips(far), loss_gains=gains)


def pod_findings(gap: Gap) -> Iterator[Finding]:
    """Compares the pod's results with the audit's, except timings, which vary between machines."""
    if gap.flips.is_one_sided or gap.far_flips.is_one_sided:
        yield Finding(
            "results_not_reproduced",
            f"{gap.flips.gained} answers were right on the pod and wrong in the audit, "
            f"and {gap.flips.lost} the other way round.",
        )
    for kind, gain in gap.loss_gains.items():
        if gain > LOSS_TOLERANCE:
            message = f"On {kind} the pod's loss is {gain:.1%} below the audit's."
            yield Finding("results_not_reproduced", message)


def lead_between(claimed: Sequence[TaskResult], verified: Sequence[TaskResult]) -> Lead:
    """Compares in the score's own terms, where every task weighs the same."""
    lead = fmean(task.accuracy for task in claimed) - fmean(task.accuracy for task in verified)
    noise = math.hypot(standard_error(claimed), standard_error(verified))
    return Lead(accuracy=lead, limit=LEAD_STANDARD_ERRORS * noise)


def loss_gap(claimed: float, verified: float) -> Gap:
    none = Flips(gained=0, lost=0)
    gains = {HELDOUT: 1 - claimed / verified} if verified > 0 else {}
    return Gap(items=0, flips=none, far_flips=none, loss_gains=gains)


def retrained_findings(gap: Gap, lead: Lead) -> Iterator[Finding]:
    if (gain := gap.loss_gains.get(HELDOUT, 0.0)) > RETRAINED_LOSS_TOLERANCE:
        message = f"The claimed validation loss is {gain:.1%} below that of training again."
        yield Finding("training_not_reproduced", message)
    if lead.accuracy > lead.limit:
        message = (
            f"The claimed G2 is {100 * lead.accuracy:.1f} points above that of training again, "
            f"and luck explains {100 * lead.limit:.1f}."
        )
        yield Finding("training_not_reproduced", message)


def at_least(successes: int, trials: int, rate: float) -> float:
    """Returns the binomial probability of this many successes or more."""
    if successes <= 0 or rate >= 1:
        return 1.0
    log_rate, log_rest = math.log(rate), math.log1p(-rate)
    return math.fsum(
        math.exp(
            math.lgamma(trials + 1)
            - math.lgamma(n + 1)
            - math.lgamma(trials - n + 1)
            + n * log_rate
            + (trials - n) * log_rest
        )
        for n in range(successes, trials + 1)
    )


def _flips(pairs: Sequence[tuple[Marked, Marked]]) -> Flips:
    return Flips(
        gained=sum(claimed.right and not checked.right for claimed, checked in pairs),
        lost=sum(checked.right and not claimed.right for claimed, checked in pairs),
    )
