"""Looks after the pod of a submission's run, from renting it to confirming that it is gone.

`watch` only polls and takes notes, so a sensor may call it. Everything that rents, releases or
fails is called from a Dagster run, and shows in that run's log.
"""

import contextlib
import logging
import shutil
from typing import Literal

from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.order import Phase
from prism_core.errors import OperatorFault, PrismError
from prism_core.lifecycle import CANCELLED, CANCELLED_IN_EXAM, OPERATOR, PAYER, Fault, Status
from prism_core.payer import RENTED
from prism_core.submission import Submission
from prism_core.wording import as_sentence
from prism_resources import evidence
from prism_resources.clock import now_ms
from prism_resources.compute import Compute, NoCapacity, PodState, RentRefused, TooLarge
from prism_resources.compute.backends import Backends
from prism_resources.deployment import Deployment
from prism_resources.files import atomic_path
from prism_resources.home import Home
from prism_resources.runs import PodContact, Run
from prism_resources.settings import Settings
from prism_resources.store import Transaction
from prism_services.runs.driver import HOUR_MS, Pod, Poll, judge
from prism_services.runs.results import EXAM_LOG, ORDER, RESPONSES, TRAIN_LOG, TRAINING
from prism_services.runs.steps import Busy, cause_of, fail, step

DETAIL_CHARS = 300
MINUTE_MS = 60_000
LONGEST_RELEASE_PAUSE_MS = 5 * MINUTE_MS

log = logging.getLogger(__name__)


def pod_of(settings: Settings, backends: Backends, run: Run) -> Pod:
    """Raises OperatorFault if the key that pays for the pod is gone."""
    return Pod(backends.for_run(run), run.pod_id, settings)


def watch(deployment: Deployment, backends: Backends, submission_id: str) -> None:
    """Polls a submission's pod and notes what it is doing. Does nothing while a step is at work."""
    with (
        contextlib.suppress(Busy),
        step(deployment, submission_id, waits=False) as (submission, run),
    ):
        if run is None or not run.has_pod_to_poll:
            return
        try:
            _renew_key(deployment, run)
            job = run.phase if submission.status is Status.RUNNING else "boot"
            polled = pod_of(deployment.settings, backends, run).poll(job, run, quick=True)
        except (PrismError, OSError) as error:
            polled = judge(error, run, deployment.settings)
        _note(deployment, submission, run, polled)


def pod_state(
    settings: Settings, backends: Backends, run: Run, job: Phase | Literal["boot"]
) -> PodState:
    """Polls for a step that is about to act. Raises OperatorFault while the pod is only silent."""
    try:
        polled = pod_of(settings, backends, run).poll(job, run)
    except OperatorFault as fault:
        polled = judge(fault, run, settings)
    if polled.fault is not None and polled.pod.failure is None:
        raise OperatorFault(polled.fault)
    if job != "boot" and (run.phase_result, polled.pod.state) == ("done", "running"):
        # Failing makes the sensor pause. It would otherwise request this step again at once.
        raise OperatorFault("its pod reported the end of its job, but has no result yet")
    return polled.pod


def _note(deployment: Deployment, submission: Submission, run: Run, polled: Poll) -> None:
    pod, poll_ms = polled.pod, round(1000 * deployment.settings.pod_poll_s)
    with deployment.store.write() as tx:
        tx.runs.update(
            run.id,
            phase_result=None if pod.state == "running" else pod.state,
            contact=polled.contact,
            not_before_ms=0 if run.backend == "local" else now_ms() + poll_ms,
            log_lines=run.log_lines if polled.fault else _keep_lines(tx, submission, run, pod),
        )
        if pod.state == "running":
            tx.submissions.wait(submission.id, activity_of(pod))


def _keep_lines(tx: Transaction, submission: Submission, run: Run, pod: PodState) -> int:
    lines, total = [], run.log_lines
    if run.state == "training" and pod.log is not None and pod.log.total > total:
        lines, total = pod.log.lines[total - pod.log.total :], pod.log.total
    is_new_minute = (pod.heartbeat_ms or 0) // MINUTE_MS != (run.heartbeat_ms or 0) // MINUTE_MS
    if pod.state == "running" and (is_new_minute or submission.waiting_for != activity_of(pod)):
        lines = [*lines, f"heartbeat| {pod.detail[:DETAIL_CHARS]}"]
    tx.logs.append(submission.id, lines)
    return total


def activity_of(pod: PodState) -> str:
    """Returns what a pod is doing, as the sentence that its submission shows in `waiting_for`."""
    return as_sentence(pod.detail[:DETAIL_CHARS].strip() or "working")


def rent(deployment: Deployment, backends: Backends, run: Run) -> Run | None:
    """Asks for a machine. Returns None while there is none, or if the payer is refused."""
    if now_ms() < run.not_before_ms:
        return None
    with deployment.store.read() as tx:
        submission = tx.submissions.get(run.submission_id)  # the step may have moved it
    compute = backends.for_run(run)
    try:
        compute.rent(run.pod_id)
    except RentRefused as refusal:
        end_run(deployment, backends, submission, run, PAYER, str(refusal))
        return None
    except NoCapacity as none:
        with deployment.store.write() as tx:
            if submission.status is Status.PROVISIONING:
                why = {"rate_limited": none.rate_limited, "no_capacity": not none.rate_limited}
                tx.submissions.move(submission.id, Status.QUEUED, {**why, "note": str(none)})
            tx.submissions.wait(submission.id, as_sentence(str(none)))
            again_ms = now_ms() + round(1000 * none.retry_after_s)
            tx.runs.update(run.id, not_before_ms=again_ms, contact=PodContact())
        return None
    log.info("pod %s is rented on %s", run.pod_id, run.backend)
    with deployment.store.write() as tx:
        if submission.status is Status.QUEUED:
            tx.submissions.move(submission.id, Status.PROVISIONING)
        return tx.runs.update(run.id, state="booting", rental=compute.rental(run.pod_id))


def rent_again(deployment: Deployment, backends: Backends, submission_id: str) -> None:
    """Repeats a request for a machine. A provider that does not answer counts as a silent pod."""
    with step(deployment, submission_id) as (submission, run):
        if run is None or run.state != "renting":
            return
        try:
            _renew_key(deployment, run)
            rent(deployment, backends, run)
        except (PrismError, OSError) as error:
            polled = judge(error, run, deployment.settings)
            if polled.pod.failure is None:
                _note(deployment, submission, run, polled)
            else:
                end_run(deployment, backends, submission, run, OPERATOR, polled.pod.failure.message)


def cancel_run(deployment: Deployment, backends: Backends, submission_id: str) -> None:
    """Ends a submission whose cancellation was asked for, unless it is measured already."""
    with step(deployment, submission_id) as (submission, run):
        if not submission.cancel_asked_at_ms or submission.status.is_final:
            return
        message = "cancelled by its miner"
        if run is not None and not run.has_ended:
            keep_what_is_left(deployment.home, backends, run)
            fault = CANCELLED if run.round is None else CANCELLED_IN_EXAM
            end_run(deployment, backends, submission, run, fault, message)
            return
        with deployment.store.write() as tx:
            if run is not None and run.state == "harvested":  # a result is never withdrawn
                tx.submissions.update(submission.id, cancel_asked_at_ms=None)
            else:
                fail(tx, submission, CANCELLED, message)


def keep_evidence(home: Home, compute: Compute, run: Run) -> None:
    """Freezes the pod's results, with the order, exam and key, as the run's evidence."""
    files = home.run_files(run)
    if files.evidence.exists():
        return
    with atomic_path(files.evidence) as folder:
        folder.mkdir()
        (folder / ORDER).write_text(run.order_json, encoding="utf-8")
        for name in (TRAINING, RESPONSES, TRAIN_LOG, EXAM_LOG):
            try:
                compute.fetch(run.pod_id, f"results/{name}", folder / name)
            except TooLarge:
                (folder / name).unlink(missing_ok=True)
        for ours in (*files.exam.glob("*.json"), *files.checkpoint.glob(CHECKPOINT_INDEX)):
            shutil.copyfile(ours, folder / ours.name)
        evidence.freeze(folder)


def keep_what_is_left(home: Home, backends: Backends, run: Run) -> None:
    """Keeps the evidence of a run that is cut short, if its pod still answers."""
    if run.state in ("training", "examining"):
        with contextlib.suppress(PrismError, OSError):  # `/logs` still has the last lines seen
            keep_evidence(home, backends.for_run(run), run)


def end_run(
    deployment: Deployment,
    backends: Backends,
    submission: Submission,
    run: Run,
    fault: Fault,
    message: str,
    *,
    retry: bool = True,
) -> None:
    """Fails a run that will bring no result, and gives its pod back."""
    with deployment.store.write() as tx:
        run = tx.runs.update(run.id, state="failed")
        fail(tx, submission, fault, message, retry=retry)
    release(deployment, backends, run)


def release_again(deployment: Deployment, backends: Backends, submission_id: str) -> None:
    """Repeats the release of a pod whose end has not been confirmed."""
    with step(deployment, submission_id) as (_, run):
        if run is not None and run.has_ended and run.released_at_ms is None:
            release(deployment, backends, run)


def release(deployment: Deployment, backends: Backends, run: Run) -> None:
    """Gives a pod back, and records its cost once its end is confirmed.

    The store must already say that the run has ended, so that a crash here leaks no pod.
    """
    shutil.rmtree(deployment.home.run_files(run).incoming, ignore_errors=True)
    rental, silent_since_ms = run.rental, None
    try:
        compute = backends.for_run(run)
        compute.release(run.pod_id)
        rental = compute.rental(run.pod_id)
        log.info("pod %s is released", run.pod_id)
    except Exception as error:  # noqa: BLE001  (nothing here may keep a run from being scored)
        log.warning("the end of pod %s is not confirmed: %s", run.pod_id, cause_of(error))
        silent_since_ms = run.silent_since_ms or now_ms()
        # A payer may revoke the key. The provider's own time limit then ends the pod.
        lifetime_ms = deployment.recipe.pod_lifetime_hours_cap * HOUR_MS
        if run.backend not in RENTED or now_ms() - silent_since_ms < lifetime_ms:
            _await_release(deployment, run, silent_since_ms, error)
            return
    with deployment.store.write() as tx:
        tx.runs.update(
            run.id,
            released_at_ms=now_ms(),
            contact=PodContact(silent_since_ms=silent_since_ms),
            rental=rental,
            cost_usd=rental.cost_usd(now_ms()) if rental and silent_since_ms is None else None,
        )
    if run.payer == "miner":
        tend_key(deployment, run.submission_id)


def _await_release(
    deployment: Deployment, run: Run, silent_since_ms: int, error: Exception
) -> None:
    """Each attempt is a Dagster run, so the pauses between them grow."""
    reason = as_sentence(
        f"waiting for the shutdown of pod {run.pod_id} to be confirmed: {cause_of(error)}"
    )
    pause_ms = min(now_ms() - silent_since_ms, LONGEST_RELEASE_PAUSE_MS)
    again_ms = now_ms() + max(pause_ms, round(1000 * deployment.settings.pod_poll_s))
    with deployment.store.write() as tx:
        if run.silent_since_ms is None:
            tx.logs.append(run.submission_id, [reason])
        if run.state == "failed":
            tx.submissions.wait(run.submission_id, reason)
        contact = PodContact(silent_since_ms=silent_since_ms)
        tx.runs.update(run.id, contact=contact, not_before_ms=again_ms)


def _renew_key(deployment: Deployment, run: Run) -> None:
    if run.payer == "miner":
        deployment.vault.renew(run.submission_id)


def tend_key(deployment: Deployment, submission_id: str) -> None:
    """Renew a payer's key while a pod needs it, and delete it once none ever will.

    After a failure it is left to expire, so that a retry can use it.
    """
    with deployment.store.write() as tx:  # a retry seals its key under this same lock
        submission, run = tx.submissions.find(submission_id), tx.runs.latest(submission_id)
        status = submission.status if submission else None
        if run is not None and run.released_at_ms is None:
            deployment.vault.renew(submission_id)
        elif status is Status.REJECTED or (run is not None and run.state == "harvested"):
            deployment.vault.delete(submission_id)
        elif status is not None and not status.is_final:
            deployment.vault.renew(submission_id)
        elif deployment.vault.get(submission_id) is None:
            deployment.vault.delete(submission_id)
