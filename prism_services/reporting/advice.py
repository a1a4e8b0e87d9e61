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
MEND = "Mend the fault, try the patch with `prism miner check`, and submit it."
RETRY = "Send the same ZIP again to retry it."
AFTER_FAILURE = {
    INSTALL_DEPS.name: f"Its packages could not be installed. {MEND}",
    TRAIN_SCRIPT.name: f"Its own code failed. {MEND}",
    PAYER.name: "Check your provider's key and balance, and send the same ZIP again.",
    CANCELLED.name: f"It was cancelled. {RETRY}",
}


def advice(tx: Transaction, row: Submission) -> str | None:
    """Returns the outcome, the state of the slot and the next step, or None until it has ended."""
    if not row.status.is_final:
        return None
    slot = tx.slots.get(row.miner_hotkey)
    admits = slot.admits(now_ms())
    return " ".join([_outcome(row), _slot(row, slot, admits), _next_step(tx, row, slot, admits)])


def _outcome(row: Submission) -> str:
    score = value_of(row.outcome)
    if row.status is Status.REJECTED:
        return "This submission was rejected, so its score is 0 and it will not run again."
    if row.status is Status.FAILED:
        return "This submission failed, so it has no score."
    if score is None:
        return "This submission finished, but the scoring rule in force gives it no score."
    return f"This submission has already been scored, at {score:,}, and is not queued again."


def _slot(row: Submission, slot: Slot, admits: bool) -> str:
    if slot.state is SlotState.BLOCKED:
        end = datetime.fromtimestamp((slot.since_ms + BLOCKED_WINDOW_MS) / 1000, UTC)
        state = "stays open only until" if admits else "closed at"
        return f"An exam was cut short, so the hotkey's slot {state} {end:%Y-%m-%d %H:%M} UTC."
    if admits:
        return "The hotkey's slot is open."
    if slot.submission_id not in (None, row.id):
        return f"The hotkey's slot has since gone to submission {str(slot.submission_id)[:12]}."
    return "The hotkey's one slot is spent."


def _next_step(tx: Transaction, row: Submission, slot: Slot, admits: bool) -> str:
    if not admits:
        return f"To enter again, register another hotkey and {NEW_PATCH}"
    if row.status is not Status.FAILED:
        return _no_tries(tx, row, MAX_TRIES) or f"To enter again, {NEW_PATCH}"
    fault = (tx.submissions.events(row.id)[-1].detail or {}).get("class", "")
    if slot.submission_id != row.id:  # an operator's fault and one in the exam share their class
        return _no_tries(tx, row, MAX_TRIES) or AFTER_FAILURE.get(fault, RETRY)
    if slot.state is SlotState.BLOCKED:
        return _no_tries(tx, row, MAX_TRIES) or (RETRY if fault == CANCELLED.name else MEND)
    needs_new_patch = fault in (INSTALL_DEPS.name, TRAIN_SCRIPT.name)
    step = AFTER_FAILURE.get(fault, f"The fault was not in the patch. {RETRY}")
    return _no_tries(tx, row, MAX_TRIES if needs_new_patch else ["cancellation"]) or step


def _no_tries(tx: Transaction, row: Submission, kinds: Iterable[str]) -> str | None:
    try:
        check_tries(tx, row.owner, kinds)
    except Refusal as refusal:
        return f"But {refusal}."
    return None
