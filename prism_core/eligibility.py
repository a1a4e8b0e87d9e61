"""Decides whose score may be paid, in what order scores rank, and which scores wait for an audit.

A score is *eligible* if it was earned in this deployment's competition, by training through the
meter. It is *payable* once it has also passed an audit, on a deployment that audits.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from prism_core.metagraph import Metagraph
from prism_core.outcome import value_of
from prism_core.recipe import Profile
from prism_core.submission import Submission

PAID_PLACES = {"wta": 1, "top3": 3, "sig": None}
"""How many hotkeys each emission mode pays. Under `sig`, any score may earn a share."""


def rank_key(score: int, hotkey: str, submission_id: str = "") -> tuple[int, str, str]:
    """Sorts the highest score first. A tie goes to the smaller hotkey, then to the smaller id."""
    return -score, hotkey, submission_id


def best_first(submissions: Iterable[Submission]) -> list[Submission]:
    """Returns the submissions that have a score above zero, in rank order."""
    return sorted(
        (row for row in submissions if value_of(row.outcome)),
        key=lambda row: rank_key(value_of(row.outcome) or 0, row.miner_hotkey, row.id),
    )


@dataclass(frozen=True, kw_only=True)
class PayRules:
    """The settings of a deployment that decide whose score may be paid."""

    profile: Profile
    competition_id: str
    pays_unattested: bool
    requires_audit: bool
    emission_mode: str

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
        audited = submission.labels is not None and submission.labels.audited
        return self.is_eligible(submission) and (audited or not self.requires_audit)

    def why_unpayable(self, submission: Submission) -> str | None:
        if not self.is_ours(submission):
            return "it was entered in another competition"
        if not self.is_eligible(submission):
            return "it trained around the meter"
        return None if self.is_payable(submission) else "it has not passed an audit"

    def awaiting_audit(self, scored: Iterable[Submission], newest: Metagraph) -> list[Submission]:
        """Returns, highest first, every score that would be paid if it passed an audit."""
        places, uids = PAID_PLACES[self.emission_mode], newest.uids
        paid: set[str] = set()
        waiting = []
        for row in best_first(filter(self.is_eligible, scored)):
            if len(paid) == places:
                break
            # A hotkey that registered during this epoch is only in the next epoch's metagraph.
            if row.miner_hotkey not in uids and row.epoch < newest.epoch:
                continue
            if self.is_payable(row):
                paid.add(row.miner_hotkey)
            elif places is None or row.miner_hotkey not in paid:
                waiting.append(row)
        return waiting
