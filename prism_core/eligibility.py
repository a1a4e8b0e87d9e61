"""Decides whose score may be paid, and which claims are worth verifying.

A score is *eligible* if it was earned in this deployment's competition, by training through the
meter. It is a *claim* until it is *verified*, which means that the operator's own compute trained
the model. It is *payable* once that model also has a loss on the sealed text.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from prism_core.metagraph import Metagraph
from prism_core.outcome import value_of
from prism_core.ranking import Rank, pay_order
from prism_core.recipe import Profile
from prism_core.submission import Submission

PAID_PLACES = {"wta": 1, "top3": 3, "sig": None}
"""How many hotkeys each emission mode pays. Under `sig`, any score may earn a share."""


@dataclass(frozen=True, kw_only=True)
class PayRules:
    """The settings of a deployment that decide whose score may be paid, and in what order."""

    profile: Profile
    competition_id: str
    pays_unattested: bool
    emission_mode: str
    loss_margin: float
    scores_are_losses: bool
    """If so, a claim's score and a verified score are of different texts, and do not compare."""

    @property
    def contest(self) -> tuple[Profile, str]:
        """The profile and the competition that this deployment stamps on submissions at intake."""
        return self.profile, self.competition_id

    def is_ours(self, submission: Submission) -> bool:
        """Goes by the stamps of intake, because a pod cannot write those."""
        return (submission.profile, submission.competition_id) == self.contest

    def is_eligible(self, submission: Submission) -> bool:
        attested = submission.labels is not None and submission.labels.attested
        return self.is_ours(submission) and (attested or self.pays_unattested)

    def is_payable(self, submission: Submission) -> bool:
        """Returns whether the submission's score may be paid, crowned or published now."""
        return self.why_unpayable(submission) is None

    def why_unpayable(self, submission: Submission) -> str | None:
        if not self.is_ours(submission):
            return "it was entered in another competition"
        if not self.is_eligible(submission):
            return "it trained around the meter"
        if not submission.is_verified:
            return "it is a claim, which the operator has not verified"
        return "it has no sealed loss yet" if submission.sealed_loss is None else None

    def best_first(self, submissions: Collection[Submission]) -> list[Submission]:
        """Returns the scores above zero: the payable ones in the order of pay, then the others."""
        others = (row for row in submissions if not self.is_payable(row))
        return [*self.payable_in_order(submissions), *self.by_validation_loss(others)]

    def payable_in_order(self, submissions: Iterable[Submission]) -> list[Submission]:
        """Returns the payable scores above zero, in the order that pay follows."""
        payable = (row for row in submissions if value_of(row.outcome) and self.is_payable(row))
        return pay_order(payable, lambda row: _rank(row, row.sealed_loss), self.loss_margin)

    def by_validation_loss(self, submissions: Iterable[Submission]) -> list[Submission]:
        """Orders the scores above zero as pay would, on the validation cut that all runs share."""
        scored = (row for row in submissions if value_of(row.outcome))
        margin = 0 if self.scores_are_losses else self.loss_margin
        return pay_order(scored, lambda row: _rank(row, _loss_to_beat(row)), margin)

    def claims_to_verify(self, scored: Iterable[Submission], newest: Metagraph) -> list[Submission]:
        """Returns, best first, every claim that would be paid if it held."""
        places, uids = PAID_PLACES[self.emission_mode], newest.uids
        # A hotkey that registered during this epoch is only in the next epoch's metagraph.
        present = (row for row in scored if row.miner_hotkey in uids or row.epoch >= newest.epoch)
        eligible = [row for row in present if self.is_eligible(row)]
        payable = [row for row in eligible if row.is_verified and row.sealed_loss is not None]
        paid = _first_of_hotkeys(self.payable_in_order(payable), places)
        return [
            claim
            for claim in self.by_validation_loss(row for row in eligible if not row.is_verified)
            if places is None
            or claim in _first_of_hotkeys(self.by_validation_loss([*paid, claim]), places)
        ]


def _first_of_hotkeys(ordered: Iterable[Submission], places: int | None) -> list[Submission]:
    first: dict[str, Submission] = {}
    for row in ordered:
        first.setdefault(row.miner_hotkey, row)
    return list(first.values())[:places]


def _loss_to_beat(row: Submission) -> float | None:
    """Returns the loss on the validation cut, or the sealed loss where that is higher.

    The cut is public. An entry that had memorised it could otherwise keep every better claim from
    being verified.
    """
    return row.bits_per_byte and max(row.bits_per_byte, row.sealed_loss or 0)


def _rank(row: Submission, loss: float | None) -> Rank:
    score = value_of(row.outcome) or 0
    return Rank(math.inf if loss is None else loss, score, row.miner_hotkey, row.id)
