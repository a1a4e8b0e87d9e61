"""Chooses the next job of the audit compute, and shows each score what it waits for.

A sensor asks every few seconds. So whatever reads every entry is remembered until the store
changes, and only the pauses between attempts are worked out each time.
"""

from typing import NamedTuple

from prism_core.submission import Submission
from prism_core.wording import as_sentence
from prism_resources.clock import now_ms
from prism_resources.deployment import Deployment
from prism_resources.settings import Settings
from prism_resources.store import Transaction
from prism_services.runs.driver import may_try_again


class Unexamined(NamedTuple):
    submission_id: str
    text_id: int | None
    """None while no sealed text has been drawn."""


def claims_to_verify(settings: Settings, tx: Transaction) -> list[Submission]:
    rules = settings.pay_rules

    def find() -> list[Submission]:
        if (epoch := tx.epochs.newest()) is None:
            return []
        return rules.claims_to_verify(tx.submissions.scored(*rules.contest), epoch.metagraph)

    return tx.stamps.remembered(("claims", rules), find)


def next_claim(settings: Settings, tx: Transaction) -> Submission | None:
    """Returns the claim whose turn it is to be verified.

    Coldkeys take turns, so that none can hold the queue with false claims. Among equals the best
    claim is first, because verifying it may make the others needless. After a false claim the
    oldest is first instead, as a liar with many coldkeys always has the best claim. A claim whose
    last audit broke sits out for a while. Sealed exams are short, and go before any claim.
    """
    if next_unexamined(settings, tx):
        return None
    claims, turns = claims_to_verify(settings, tx), tx.audits.last_turns()
    if tx.audits.last_failed():
        claims = sorted(claims, key=lambda claim: claim.created_at_ms)
    for claim in sorted(claims, key=lambda claim: turns.get(claim.owner, 0)):
        if may_try_again(
            [audit.ended_at_ms or 0 for audit in tx.audits.of(claim.id) if audit.fault]
        ):
            return claim
    return None


def unexamined(settings: Settings, tx: Transaction) -> list[Unexamined]:
    """Returns the sealed exams that are owed: on the text in use first, then on its successor."""
    competition_id = settings.recipe.competition_id

    def find() -> list[Unexamined]:
        text_ids: list[int | None] = [text.id for text in tx.sealed.unretired()]
        return [
            Unexamined(submission_id, text_id)
            for text_id in text_ids or [None]
            for submission_id in tx.sealed.unexamined(competition_id, text_id)
        ]

    return tx.stamps.remembered(("unexamined", competition_id), find)


def next_unexamined(settings: Settings, tx: Transaction) -> Unexamined | None:
    for owed in unexamined(settings, tx):
        attempts = tx.sealed.exams(submission_id=owed.submission_id, text_id=owed.text_id or 0)
        if may_try_again([each.ended_at_ms or 0 for each in attempts if each.fault], at_once=1):
            return owed
    return None


def show_waits(deployment: Deployment) -> None:
    """Brings the reason that each scored submission shows for waiting up to date."""
    with deployment.store.read() as tx:
        changed = _changed_waits(deployment.settings, tx)
        if not changed and not tx.audits.shown_waits():
            deployment.duties.done("audit")  # nothing is owed
    if not changed:
        return
    with deployment.store.write() as tx:
        for id, reason in _changed_waits(deployment.settings, tx).items():
            since_ms = (tx.submissions.get(id).waiting_since_ms or now_ms()) if reason else None
            tx.submissions.update(id, waiting_for=reason, waiting_since_ms=since_ms)


def _changed_waits(settings: Settings, tx: Transaction) -> dict[str, str | None]:
    def find() -> dict[str, str | None]:
        wanted = {row.id: _claim_waits_for(tx, row.id) for row in claims_to_verify(settings, tx)}
        for owed in reversed(unexamined(settings, tx)):
            wanted[owed.submission_id] = _verified_waits_for(tx, owed)
        shown = tx.audits.shown_waits()
        return {id: wanted.get(id) for id in {*wanted, *shown} if wanted.get(id) != shown.get(id)}

    return tx.stamps.remembered(("changed waits", settings.pay_rules), find)


def _claim_waits_for(tx: Transaction, submission_id: str) -> str:
    last = next(reversed(tx.audits.of(submission_id)), None)
    if last and last.fault:
        return _will_be_retried("its verification", last.fault.error)
    if last and last.ended_at_ms is None:
        return (
            "The operator has started its verification, which checks the score before it is paid."
        )
    return "Waiting for its verification: the operator must train it again before it can be paid."


def _verified_waits_for(tx: Transaction, owed: Unexamined) -> str:
    is_paid = tx.submissions.get(owed.submission_id).sealed_loss is not None
    exam = f"its exam on the {'next ' * is_paid}sealed text"
    attempts = tx.sealed.exams(submission_id=owed.submission_id, text_id=owed.text_id or 0)
    if attempts and (fault := attempts[-1].fault):
        return _will_be_retried(exam, fault.error)
    why = "" if is_paid else ", a secret text on which the lowest loss is paid first"
    return f"Waiting for {exam}{why}."


def _will_be_retried(job: str, error: str) -> str:
    return as_sentence(f"{job} could not finish, and will be tried again: {error}")
