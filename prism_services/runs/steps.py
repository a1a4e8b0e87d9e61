"""Runs one step of a submission under its lock, and ends submissions that fail or break a rule."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from harness.protocol.report import Failure
from prism_core.errors import PrismError
from prism_core.lifecycle import (
    IN_EXAM,
    INSTALL_DEPS,
    MAX_AUTO_RETRIES,
    TRAIN_SCRIPT,
    Fault,
    SlotState,
    Status,
)
from prism_core.outcome import NoScore, Outcome, Reason, Score
from prism_core.submission import Json, Labels, Submission
from prism_core.wording import as_sentence
from prism_resources.deployment import Deployment
from prism_resources.home import Home
from prism_resources.logs import about
from prism_resources.runs import Run
from prism_resources.store import Transaction
from prism_services.runs.faults import FAULTS, SIZE_BREACHES, log_tail
from prism_services.runs.results import EXAM_LOG, TRAIN_LOG

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())  # a command for people prints the fault itself


class Busy(Exception):
    """Another step is at work on the submission."""


@contextlib.contextmanager
def step(
    deployment: Deployment, submission_id: str, *, waits: bool = True
) -> Iterator[tuple[Submission, Run | None]]:
    """Yields a submission and its latest run, while no other step is at work on them.

    A step looks at these and does nothing unless its work is still to do, so it is safe to repeat.
    If it raises, the submission shows the cause as its reason for waiting.
    """
    name = sys._getframe(2).f_code.co_name  # the function with the `with`, above contextlib's
    with deployment.store.read() as tx:
        tx.submissions.get(submission_id)
    try:
        held = deployment.home.lock(submission_id).acquire(blocking=waits)
    except TimeoutError:
        raise Busy from None
    # A step that does not wait is a poll, which comes every few seconds.
    with held, about(submission_id), _logged(name, logging.INFO if waits else logging.DEBUG):
        with deployment.store.read() as tx:
            submission, run = tx.submissions.get(submission_id), tx.runs.latest(submission_id)
        try:
            yield submission, run
        except (PrismError, OSError) as error:
            with deployment.store.write() as tx:
                reason = as_sentence(f"delayed by a fault on the operator's side: {error}")
                tx.submissions.wait(submission_id, reason)
                if (run := tx.runs.latest(submission_id)) is not None:
                    tx.runs.update(run.id, phase_result=None)  # until its pod is seen to answer
            raise


def cause_of(error: BaseException) -> str:
    """Returns what may be shown of an error. Only our own errors are known to quote no secret."""
    return str(error) if isinstance(error, PrismError | OSError) else type(error).__name__


def is_busy(home: Home, submission_id: str) -> bool:
    """Returns whether a step is at work on the submission."""
    with contextlib.suppress(TimeoutError), home.lock(submission_id, timeout_s=0):
        return False
    return True


@contextlib.contextmanager
def _logged(name: str, level: int) -> Iterator[None]:
    began = time.monotonic()
    log.log(level, "step %s began", name)
    try:
        yield
    except BaseException as error:
        log.error("step %s failed: %s", name, cause_of(error))
        raise
    log.log(level, "step %s ended after %.1f s", name, time.monotonic() - began)


def reject(tx: Transaction, submission: Submission, detail: Json, message: str) -> None:
    """Ends a submission whose miner broke a rule. Its score is zero and its slot is spent."""
    tx.submissions.move(submission.id, Status.REJECTED, detail, error_detail=message)
    tx.slots.settle(submission.id, SlotState.REJECTED)
    _record_unmeasured(tx, submission, Score(0))


def fail(
    tx: Transaction, submission: Submission, fault: Fault, message: str, *, retry: bool = True
) -> None:
    """Ends an attempt with no score. The fault decides on an automatic retry and on the slot."""
    detail = {"class": fault.name, "error": message}
    if _may_have_read_a_new_exam(tx, submission) or fault.slot is SlotState.BLOCKED:
        tx.slots.note_try(submission.owner, "exam")
    tx.submissions.move(submission.id, Status.FAILED, detail, error_detail=message)
    if retry and fault.retried and submission.retry_count < MAX_AUTO_RETRIES:
        tx.submissions.move(
            submission.id,
            Status.QUEUED,
            {**detail, "auto_retry": True, "attempt": submission.retry_count + 1},
            attempt=submission.attempt + 1,
            retry_count=submission.retry_count + 1,
            error_detail=None,
        )
    else:
        tx.slots.settle(submission.id, fault.slot)
        _record_unmeasured(tx, submission, NoScore(Reason.CHALLENGE_INTERNAL))


def _may_have_read_a_new_exam(tx: Transaction, submission: Submission) -> bool:
    """Whoever pays for a pod can read the exam on it, and then make its loss look like our fault.

    Our own automatic retry in the same round shows them the same exam, so it does not count again.
    """
    run = tx.runs.latest(submission.id)
    if not (submission.status is Status.RUNNING and run and run.round and run.payer == "miner"):
        return False
    in_that_round = [each for each in tx.runs.of(submission.id) if each.round == run.round]
    return not submission.retry_count or len(in_that_round) == 1


def _record_unmeasured(tx: Transaction, submission: Submission, outcome: Outcome) -> None:
    screening = tx.runs.verdict(submission.id, None)
    labels = Labels(profile=submission.profile, reviewer=screening and screening.reviewer)
    tx.scores.record(submission.id, outcome, mode="benchmarks", labels=labels)


REASON_CHARS, MESSAGE_CHARS = 64, 4000


def settle_failure(
    tx: Transaction, submission: Submission, failure: Failure, evidence: Path
) -> None:
    """Rejects or fails a submission whose run failed, and words what its miner is told."""
    summary = f"{failure.reason[:REASON_CHARS]} at stage {failure.stage}"
    told = f"{summary}: {failure.message[:MESSAGE_CHARS]}".replace("\0", "")
    if failure.reason in SIZE_BREACHES:
        detail = {
            "gate": "parameter_cap",
            "cap_exceeded": True,
            "floor_missed": failure.reason == "floor_missed",
            "n_params": failure.n_params,
        }
        tx.submissions.update(submission.id, n_params=failure.n_params)
        reject(tx, submission, detail, f"CAP_EXCEEDED: {told}")
        return
    fault = FAULTS[failure.stage]
    if fault is IN_EXAM:  # whatever that jail wrote could quote the exam
        told = f"{summary}; what a model says during its exam is not shown"
    # The exam's log is shown only for a failure that came before the first question.
    name = EXAM_LOG if (evidence / EXAM_LOG).exists() else TRAIN_LOG
    if fault in (INSTALL_DEPS, TRAIN_SCRIPT) and (log := log_tail(evidence / name)):
        told += f"\n\nThe end of the log:\n{log}"
    fail(tx, submission, fault, told)
