"""Enforces the one slot of each hotkey, and retries and cancels submissions within that rule."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from prism_core.errors import Refusal
from prism_core.lifecycle import MAX_TRIES, TRIES_WINDOW_DAYS, SlotState, Status
from prism_core.payer import Payer, same_payer
from prism_core.submission import Submission
from prism_resources.clock import now_ms
from prism_resources.deployment import Deployment
from prism_resources.store import Transaction
from prism_services.intake.payers import usable_payer

Caller = Literal["signer", "admin", "anyone"]
"""Who asks: the submission's hotkey, the operator, or an unsigned request."""

TRIES_WINDOW_MS = TRIES_WINDOW_DAYS * 86_400_000
TRIES = {"exam": "exams that ended without a score", "cancellation": "cancellations"}


def retry(
    deployment: Deployment, submission_id: str, *, by: Caller, payer: Payer | None = None
) -> None:
    """Queues a failed submission again. Raises Refusal."""
    with deployment.store.write() as tx:
        failed = tx.submissions.get(submission_id)
        if failed.status is not Status.FAILED:
            message = f"only a failed submission can be retried, and this one is {failed.status}"
            raise Refusal("not_failed", message, status=409)
        payer = check_return(deployment, tx, failed, by=by, payer=payer)
        queue_again(tx, failed, by=by)
        tx.slots.claim(failed.miner_hotkey, failed.id)
        if payer is not None:
            deployment.vault.put(failed.id, payer)


def check_return(
    deployment: Deployment, tx: Transaction, failed: Submission, *, by: Caller, payer: Payer | None
) -> Payer | None:
    """Raises Refusal unless it may be queued again. Returns the key to seal for that, if any."""
    stored = deployment.vault.get(failed.id) if deployment.settings.rents_pods else None
    if by == "anyone" and stored is not None:
        _check_presented(payer, stored)
    slot, runs = tx.slots.get(failed.miner_hotkey), tx.runs.of(failed.id)
    if not (by == "admin" and slot.submission_id == failed.id and slot.state is SlotState.BLOCKED):
        check_slot(tx, failed.miner_hotkey)
    needs_pod = not runs or runs[-1].state != "harvested"
    if needs_pod and by != "admin":
        # An open slot means that this failure was not the miner's own ending of an exam.
        is_open = slot.submission_id == failed.id and slot.state is SlotState.OPEN
        check_tries(tx, failed.owner, ["cancellation"] if is_open else MAX_TRIES)
    payer = usable_payer(deployment.settings, payer or stored) if needs_pod else None
    is_replaced = payer and stored and not same_payer(payer, stored)
    if is_replaced and any(run.payer == "miner" and run.released_at_ms is None for run in runs):
        message = "the stored key is still needed to end the last pod; send the new one after that"
        raise Refusal("pod_not_released", message, status=409)
    return payer


def queue_again(tx: Transaction, failed: Submission, *, by: Caller = "signer") -> None:
    tx.submissions.move(
        failed.id,
        Status.QUEUED,
        {"note": f"sent again by {'the operator' if by == 'admin' else 'its miner'}"},
        attempt=failed.attempt + 1,
        retry_count=0,
        error_detail=None,
        score_id=None,
        cancel_asked_at_ms=None,
    )


def cancel(
    deployment: Deployment, submission_id: str, *, by: Caller, payer: Payer | None = None
) -> None:
    """Marks a submission as cancelled, for a Dagster run to end. Raises Refusal."""
    with deployment.store.write() as tx:
        submission = tx.submissions.get(submission_id)
        if submission.status.is_final or submission.status is Status.SCORING:
            message = f"it is too late to cancel: the submission is {submission.status}"
            raise Refusal("not_cancellable", message, status=409)
        if by == "anyone":
            stored = deployment.vault.get(submission_id) if deployment.settings.rents_pods else None
            if stored is None:
                message = (
                    "sign the request with the hotkey: no stored provider key can identify you"
                )
                raise Refusal("missing_signature", message, status=401)
            _check_presented(payer, stored)
        if submission.cancel_asked_at_ms is None:
            tx.submissions.update(submission_id, cancel_asked_at_ms=now_ms())
            if by != "admin":
                tx.slots.note_try(submission.owner, "cancellation")


def check_slot(tx: Transaction, hotkey: str) -> None:
    slot = tx.slots.get(hotkey)
    if not slot.admits(now_ms()):
        how = "is held by" if slot.state is SlotState.REGISTERED else f"is {slot.state} after"
        message = (
            f"a hotkey has one slot, and this hotkey's slot {how} submission {slot.submission_id}. "
            "`prism miner status` with that id shows where it stands and what you can do"
        )
        raise Refusal("submission_gated", message, status=409)


def check_tries(tx: Transaction, owner: str, kinds: Iterable[str] = MAX_TRIES) -> None:
    """Raises Refusal while a coldkey has used up its tries, whichever patches it used them on."""
    for kind in kinds:
        times = tx.slots.tries(owner, kind, since_ms=now_ms() - TRIES_WINDOW_MS)
        if len(times) >= (limit := MAX_TRIES[kind]):
            again = datetime.fromtimestamp((times[-limit] + TRIES_WINDOW_MS) / 1000, UTC)
            message = (
                f"this coldkey has reached the limit of {limit} {TRIES[kind]} "
                f"in {TRIES_WINDOW_DAYS} days; "
                f"send it again after {again:%Y-%m-%d %H:%M} UTC, or ask the operator"
            )
            raise Refusal("retry_exhausted", message, status=409)


def _check_presented(payer: Payer | None, stored: Payer) -> None:
    if payer is None or not same_payer(payer, stored):
        message = "an unsigned request must bring the provider key that the submission came with"
        raise Refusal("payer_mismatch", message, status=403)
