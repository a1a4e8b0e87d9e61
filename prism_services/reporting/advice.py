"""Tells a miner whose submission has ended what became of the hotkey's slot, and what to do next.

The pages, the API and the kit all show these words. They follow the slot as it is now, since the
operator, an audit or a later submission may have changed it.
"""

from collections.abc import Iterable
from datetime import UTC, datetime

from prism_core.errors import Refusal
from prism_core.lifecycle import (
    BLOCKED_WINDOW_MS,
    CANCELLED,
    INSTALL_DEPS,
    MAX_TRIES,
    PAYER,
    TRAIN_SCRIPT,
    Slot,
    SlotState,
    Status,
)
from prism_core.outcome import value_of
from prism_core.submission import Submission
from prism_resources.clock import now_ms
from prism_resources.store import Transaction
from prism_services.intake.slots import check_tries

NEW_PATCH = (
    "send a changed patch. Try it first with `prism miner check` and "
    "`prism miner submit --precheck`, which spend no slot."
)
MEND = "Fix the error, try the patch with `prism miner check`, and submit it."
RETRY = "Send the same ZIP again to retry it."
AFTER_FAILURE = {
    INSTALL_DEPS.name: (" while its packages were being installed", MEND),
    TRAIN_SCRIPT.name: (" in its own code", MEND),
    PAYER.name: (" on its provider account", f"Check that account's key and balance. {RETRY}"),
    CANCELLED.name: (" because it was cancelled", RETRY),
}
"""The cause and the next step, by the class of the failure."""


def advice(tx: Transaction, row: Submission) -> str | None:
    """Returns the outcome, the state of the slot and the next step, or None until it has ended."""
    if not row.status.is_final:
        return None
    slot = tx.slots.get(row.miner_hotkey)
    own_state = slot.state if slot.submission_id == row.id else None
    if row.status is Status.FAILED:
        cause, step = _failure(tx, row, own_state)
        outcome = f"This submission failed{cause}, so it has no score."
    else:
        outcome, step = _outcome(row), f"To enter again, {NEW_PATCH}"
    if admits := slot.admits(now_ms()):
        is_free_retry = step.endswith(RETRY) and own_state is SlotState.OPEN
        step = _no_tries(tx, row, ["cancellation"] if is_free_retry else MAX_TRIES) or step
    else:
        step = f"To enter again, register another hotkey and {NEW_PATCH}"
    return " ".join([outcome, _slot(row, slot, admits), step])


def _failure(tx: Transaction, row: Submission, own_state: SlotState | None) -> tuple[str, str]:
    fault = (tx.submissions.events(row.id)[-1].detail or {}).get("class", "")
    if fault in AFTER_FAILURE:
        return AFTER_FAILURE[fault]
    # A fault of the operator's and one in the exam share a class. Only the slot tells them apart.
    if own_state is SlotState.BLOCKED:
        return " during its exam", MEND
    return " through no fault of the patch" if own_state is SlotState.OPEN else "", RETRY


def _outcome(row: Submission) -> str:
    score = value_of(row.outcome)
    if row.status is Status.REJECTED:
        return "This submission was rejected, so its score is 0 and it will not run again."
    if score is None:
        return "This submission finished, but the scoring rule in force gives it no score."
    return f"This submission has been scored, at {score:,}, and cannot be queued again."


def _slot(row: Submission, slot: Slot, admits: bool) -> str:
    if slot.state is SlotState.BLOCKED:
        end = datetime.fromtimestamp((slot.since_ms + BLOCKED_WINDOW_MS) / 1000, UTC)
        state = "stays open only until" if admits else "closed at"
        return f"The hotkey's slot {state} {end:%Y-%m-%d %H:%M} UTC."
    if admits:
        return "The hotkey's slot is open."
    if slot.submission_id not in (None, row.id):
        return f"The hotkey's slot has since gone to submission {str(slot.submission_id)[:12]}."
    return "The hotkey's one slot is spent."


def _no_tries(tx: Transaction, row: Submission, kinds: Iterable[str]) -> str | None:
    try:
        check_tries(tx, row.owner, kinds)
    except Refusal as refusal:
        return f"But {refusal}."
    return None
