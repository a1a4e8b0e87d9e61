"""Looking after one submission's pod between its steps."""

import contextlib

from prism_core.errors import PrismError
from prism_core.lifecycle import CANCELLED, CANCELLED_IN_EXAM, OPERATOR, Status
from prism_core.submission import Run, Submission
from prism_resources.clock import now_ms
from prism_resources.compute import PodState
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_services.harvest import keep_evidence, phase_of
from prism_services.releasing import release
from prism_services.renting import rent
from prism_services.steps import Busy, end_run, fail, step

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
            pod = compute.poll(run.pod_id, phase_of(run))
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
