"""Looking after one submission's pod between its steps.

Asking for a machine. Call it within a step.

Giving a pod back. The store says that its run has ended first, so a crash leaks none.
"""

import contextlib

from prism_core.errors import PrismError
from prism_core.lifecycle import (
    CANCELLED,
    CANCELLED_IN_EXAM,
    OPERATOR,
    PAYER,
    Fault,
    Status,
)
from prism_core.payer import RENTED
from prism_core.submission import Run, Submission
from prism_resources.clock import now_ms
from prism_resources.compute import NoCapacity, PodState, RentRefused
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_services.runs.results import keep_evidence
from prism_services.runs.steps import Busy, fail, step

DETAIL_CHARS = 300
MINUTE_MS = 60_000


def watch(platform: Platform, submission_id: str) -> None:
    """Note what its pod is doing, and whether a step is due. Does nothing while one is at work."""
    with contextlib.suppress(Busy), step(platform, submission_id, waits=False) as (submission, run):
        if run is not None and run.has_ended and run.released_at_ms is None:
            if now_ms() >= run.not_before_ms:
                release(platform, run)
        elif submission.cancel_asked_at_ms and not submission.status.is_final:
            _cancel(platform, submission, run)
        elif run is not None and not run.has_ended and now_ms() >= run.not_before_ms:
            _look(platform, submission, run)


def _cancel(platform: Platform, submission: Submission, run: Run | None) -> None:
    message = "cancelled by its miner"
    if run is not None and not run.has_ended:
        _keep_what_is_left(platform, run)
        fault = CANCELLED if run.round is None else CANCELLED_IN_EXAM
        end_run(platform, submission, run, fault, message)
        return
    with platform.store.write() as tx:
        if run is not None and run.state == "harvested":  # too late: a result is never withdrawn
            tx.submissions.update(submission.id, cancel_asked_at_ms=None)
        else:
            fail(tx, submission, CANCELLED, message)


def _look(platform: Platform, submission: Submission, run: Run) -> None:
    try:
        if run.payer == "miner":
            platform.vault.renew(submission.id)
        if run.state == "renting":
            rent(platform, run)
            return
        compute = platform.compute_for(run)
        if submission.status is Status.RUNNING:
            pod = compute.poll(run.pod_id, run.phase)
        else:
            pod = compute.boot(run.pod_id)
    except (PrismError, OSError) as error:
        _note_silence(platform, submission, run, str(error))
        return
    is_frozen = pod.heartbeat_ms is not None and pod.heartbeat_ms == run.heartbeat_ms
    if pod.state == "running" and is_frozen and _is_overdue(platform, run):
        _note_silence(platform, submission, run, "its heartbeat has stopped")
        return
    with platform.store.write() as tx:
        tx.runs.update(
            run.id,
            seen=None if pod.state == "running" else pod.state,
            heartbeat_ms=pod.heartbeat_ms,
            silent_since_ms=(run.silent_since_ms or now_ms()) if is_frozen else None,
            not_before_ms=_next_look_ms(platform, run),
            log_lines=_keep_lines(tx, submission, run, pod),
        )
        if pod.state == "running":
            tx.submissions.wait(submission.id, _reason(pod))


def _note_silence(platform: Platform, submission: Submission, run: Run, cause: str) -> None:
    if _is_overdue(platform, run):
        _keep_what_is_left(platform, run)
        message = f"its pod was silent for {platform.settings.pod_silence_s:g} s: {cause}"
        end_run(platform, submission, run, OPERATOR, message)
        return
    with platform.store.write() as tx:
        tx.runs.update(
            run.id,
            seen=None,
            silent_since_ms=run.silent_since_ms or now_ms(),
            not_before_ms=_next_look_ms(platform, run),
        )
        tx.submissions.wait(submission.id, f"word from its pod: {cause}")


def _is_overdue(platform: Platform, run: Run) -> bool:
    """Silence counts from the first look that met it, so our own absence sweeps nothing."""
    limit_ms = 1000 * platform.settings.pod_silence_s
    return run.silent_since_ms is not None and now_ms() - run.silent_since_ms > limit_ms


def _keep_what_is_left(platform: Platform, run: Run) -> None:
    if run.state in ("training", "examining"):
        with contextlib.suppress(PrismError, OSError):  # `/logs` still has the last lines seen
            keep_evidence(platform, run)


def _keep_lines(tx: Transaction, submission: Submission, run: Run, pod: PodState) -> int:
    lines, total = [], run.log_lines
    if run.state == "training" and pod.log is not None and pod.log.total > total:
        lines, total = pod.log.lines[total - pod.log.total :], pod.log.total
    is_new_minute = (pod.heartbeat_ms or 0) // MINUTE_MS != (run.heartbeat_ms or 0) // MINUTE_MS
    if pod.state == "running" and (is_new_minute or submission.waiting_for != _reason(pod)):
        lines = [*lines, f"heartbeat| {pod.detail[:DETAIL_CHARS]}"]
    tx.logs.append(submission.id, lines)
    return total


def _reason(pod: PodState) -> str:
    return f"its pod: {pod.detail[:DETAIL_CHARS]}"


def _next_look_ms(platform: Platform, run: Run) -> int:
    return 0 if run.backend == "local" else now_ms() + round(1000 * platform.settings.pod_poll_s)


def rent(platform: Platform, run: Run) -> Run | None:
    """None while there is no machine to be had, or if the provider refuses the account."""
    with platform.store.read() as tx:
        submission = tx.submissions.get(run.submission_id)
    if now_ms() < run.not_before_ms:
        return None
    compute = platform.compute_for(run)
    try:
        compute.rent(run.pod_id)
    except RentRefused as refusal:
        end_run(platform, submission, run, PAYER, str(refusal))
        return None
    except NoCapacity as none:
        with platform.store.write() as tx:
            if submission.status is Status.PROVISIONING:
                why = {"rate_limited": none.rate_limited, "no_capacity": not none.rate_limited}
                tx.submissions.move(submission.id, Status.QUEUED, {**why, "note": str(none)})
            tx.submissions.wait(submission.id, str(none))
            again_ms = now_ms() + round(1000 * none.retry_after_s)
            tx.runs.update(run.id, not_before_ms=again_ms, silent_since_ms=None)
        return None
    with platform.store.write() as tx:
        if submission.status is Status.QUEUED:
            tx.submissions.move(submission.id, Status.PROVISIONING)
        return tx.runs.update(run.id, state="booting", rental=compute.rental(run.pod_id))


HOUR_MS = 3_600_000


def release(platform: Platform, run: Run) -> None:
    """Record the cost once the pod's end is confirmed. Until then the watcher asks again."""
    rental, silent_since_ms = run.rental, None
    try:
        compute = platform.compute_for(run)
        compute.release(run.pod_id)
        rental = compute.rental(run.pod_id)
    except (PrismError, OSError) as error:
        silent_since_ms = run.silent_since_ms or now_ms()
        # A payer may revoke the key. The provider's own time limit then ends the pod.
        lifetime_ms = platform.recipe.pod_lifetime_hours_cap * HOUR_MS
        if run.backend not in RENTED or now_ms() - silent_since_ms < lifetime_ms:
            with platform.store.write() as tx:
                reason = f"the end of pod {run.pod_id} to be confirmed: {error}"
                if run.silent_since_ms is None:
                    tx.logs.append(run.submission_id, [f"waiting for {reason}"])
                if run.state == "failed":
                    tx.submissions.wait(run.submission_id, reason)
                again_ms = now_ms() + round(1000 * platform.settings.pod_poll_s)
                tx.runs.update(run.id, silent_since_ms=silent_since_ms, not_before_ms=again_ms)
            return
    with platform.store.write() as tx:
        is_confirmed = silent_since_ms is None
        tx.runs.update(
            run.id,
            released_at_ms=now_ms(),
            silent_since_ms=silent_since_ms,
            rental=rental,
            cost_usd=rental.cost_usd(now_ms()) if rental and is_confirmed else None,
        )
    if run.payer == "miner":
        tend_key(platform, run.submission_id)


def tend_key(platform: Platform, submission_id: str) -> None:
    """Renew a payer's key while a pod needs it, and delete it once none ever will.

    After a failure it is left to expire, so that a retry can use it.
    """
    with platform.store.write() as tx:  # a retry seals its key under this same lock
        submission, run = tx.submissions.find(submission_id), tx.runs.latest(submission_id)
        status = submission.status if submission else None
        if run is not None and run.released_at_ms is None:
            platform.vault.renew(submission_id)
        elif status is Status.REJECTED or (run is not None and run.state == "harvested"):
            platform.vault.delete(submission_id)
        elif status is not None and not status.is_final:
            platform.vault.renew(submission_id)
        elif platform.vault.get(submission_id) is None:
            platform.vault.delete(submission_id)


def end_run(
    platform: Platform,
    submission: Submission,
    run: Run,
    fault: Fault,
    message: str,
    *,
    retry: bool = True,
) -> None:
    """Fail a run that will bring no result, and give its pod back."""
    with platform.store.write() as tx:
        run = tx.runs.update(run.id, state="failed")
        fail(tx, submission, fault, message, retry=retry)
    release(platform, run)
