"""Runs an audit, which examines a score's checkpoint again on the operator's own compute.

A miner controls the pod that they rent, so its results are only a claim. The audit repeats the
exam with the checkpoint, and then with the untrained model, which shows up answers that are
written into the code. On request it also repeats the training. One audit runs at a time, one job
at a time, and only `audit_now` waits for a pod.
"""

import logging
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from harness.protocol.exam import Choices, Exam, Generate, Loss, Responses
from harness.protocol.order import Phase
from harness.protocol.report import Failure, TrainingReport
from prism_core.audit import AuditReport
from prism_core.errors import OperatorFault, PrismError
from prism_core.lifecycle import MAX_AUTO_RETRIES, Status
from prism_core.outcome import Score
from prism_core.review import Finding
from prism_resources import evidence
from prism_resources.compute import Compute, PodState
from prism_resources.deployment import Deployment
from prism_resources.files import atomic_path
from prism_resources.home import Home
from prism_resources.runs import Run
from prism_resources.settings import Settings
from prism_resources.store import Store, Transaction
from prism_resources.store.audits import AttemptFault, Audit, AuditProgress
from prism_services.audit import report as names
from prism_services.audit.champion_rerun import advance_rerun
from prism_services.audit.queue import audit_compute_is_free, fault_of, next_to_audit, show_waits
from prism_services.audit.report import report_on
from prism_services.audit.verdict import EXAM_FAILED, settle
from prism_services.runs.checkpoints import staged_checkpoint
from prism_services.runs.driver import POLL_S, JobFailed, Pod, Progress
from prism_services.runs.orders import disk_needed, staged_inputs
from prism_services.runs.results import EXAM

log = logging.getLogger(__name__)


class Step(NamedTuple):
    model: str
    """Each model has a pod of its own."""
    phase: Phase
    result: str
    """The name under which its result is kept."""


CHECKPOINT = Step("checkpoint", "exam", names.CHECKPOINT_RESPONSES)
UNTRAINED = Step("untrained", "exam", names.UNTRAINED_RESPONSES)
RETRAINING = Step("retrained", "train", names.RETRAINED_TRAINING)
RETRAINED = Step("retrained", "exam", names.RETRAINED_RESPONSES)


def steps_of(audit: Audit) -> list[Step]:
    """They run one after another, so that none slows another's timings or takes its memory."""
    return [CHECKPOINT, UNTRAINED, *([RETRAINING, RETRAINED] if audit.retrain else [])]


def due_audit(deployment: Deployment, audit_compute: Compute) -> tuple[str, str] | None:
    """Returns the submission whose audit can take a step now, and a name for that step."""
    show_waits(deployment)
    with deployment.store.read() as tx:
        if (audit := tx.audits.unfinished()) is None:
            row = next_to_audit(deployment.settings, tx)
            return (row.id, f"{row.id}/{len(tx.audits.of(row.id))}") if row else None
    if audit.state == "examining" and _poll(deployment, audit_compute, audit).state == "running":
        return None
    return audit.submission_id, f"{audit.id}/{audit.step}/{audit.state}"


def advance_audit(
    deployment: Deployment, audit_compute: Compute, submission_id: str
) -> Audit | None:
    """Takes the step of this submission's audit that is due, if any. Returns its latest audit."""
    with deployment.home.lock("audit"):
        with deployment.store.write() as tx:
            if (row := next_to_audit(deployment.settings, tx)) and row.id == submission_id:
                _open(tx, submission_id, retrain=False)
            audit = next(reversed(tx.audits.of(submission_id)), None)
        if audit is None or audit.ended_at_ms is not None:
            return audit
        try:
            audit = _take_step(deployment, audit_compute, audit)
        except Exception as error:  # noqa: BLE001
            # Whatever broke, the attempt must end, or it would hold the audit compute for good.
            audit = _give_up_attempt(deployment.store, audit, fault_of(error))
        if audit.ended_at_ms is not None:
            shutil.rmtree(deployment.home.audit_results(audit.id), ignore_errors=True)
            for pod_id in audit.pod_ids:
                Pod(audit_compute, pod_id, deployment.settings).release_or_leave()
    show_waits(deployment)
    return audit


def audit_now(
    deployment: Deployment,
    audit_compute: Compute,
    submission_id: str,
    *,
    retrain: bool,
    progress: Progress = lambda _: None,
) -> Audit:
    """Audits a submission out of turn, and waits for the verdict. One that stands is not repeated.

    Raises OperatorFault once this call's attempts have all broken.
    """
    with deployment.store.read() as tx:
        earlier = sum(audit.fault is not None for audit in tx.audits.of(submission_id))
    while True:
        with deployment.store.write() as tx:
            audits = tx.audits.of(tx.submissions.get(submission_id).id)
            if standing := _standing(audits, retrain=retrain):
                return standing
            faults = [audit.fault for audit in audits if audit.fault][earlier:]
            # Hours of training are not repeated unasked.
            if len(faults) > (0 if retrain else MAX_AUTO_RETRIES):
                raise OperatorFault(f"the audit reached no verdict: {faults[-1].error}")
            _check_auditable(tx, submission_id)
            if audit_compute_is_free(tx):
                _open(tx, submission_id, retrain=retrain)
            current, rerun = tx.audits.unfinished(), tx.reruns.unfinished()
        # Whatever is ahead is moved on from here too, as no daemon may be running.
        if current is None:
            progress("waiting for the audit compute")
            if rerun is not None:
                advance_rerun(deployment, audit_compute)
        else:
            progress(_activity(deployment, audit_compute, current, submission_id))
            advance_audit(deployment, audit_compute, current.submission_id)
        time.sleep(POLL_S)


def request_audit(store: Store, submission_id: str, *, retrain: bool) -> None:
    """Opens an audit out of turn, for the sensor to carry on."""
    with store.write() as tx:
        _check_auditable(tx, submission_id)
        if _standing(tx.audits.of(submission_id), retrain=retrain):
            raise PrismError(f"submission {submission_id} has had that audit, and it stands")
        if not audit_compute_is_free(tx):
            raise PrismError("the audit compute is busy; ask again once its present work has ended")
        _open(tx, submission_id, retrain=retrain)


def _standing(audits: list[Audit], *, retrain: bool) -> Audit | None:
    """The audit that makes another needless: a failed one, or a passed one that did as much."""
    for audit in reversed(audits):
        did_as_much = audit.retrain or not retrain
        if audit.state == "failed" or (audit.state == "passed" and did_as_much):
            return audit
    return None


def _check_auditable(tx: Transaction, submission_id: str) -> None:
    row, run = tx.submissions.get(submission_id), tx.runs.latest(submission_id)
    if run is None or row.status is not Status.TERMINATED or not isinstance(row.outcome, Score):
        raise PrismError(f"submission {row.id} has no measured score to audit: it is {row.status}")
    if (verdict := tx.runs.verdict(row.id, run.id)) and not verdict.is_clean:
        raise PrismError(f"submission {row.id} failed its review, which no audit can undo")


def _open(tx: Transaction, submission_id: str, *, retrain: bool) -> None:
    run = tx.runs.latest(submission_id)
    assert run is not None
    tx.audits.open(submission_id, run.id, retrain=retrain)


def _take_step(deployment: Deployment, audit_compute: Compute, audit: Audit) -> Audit:
    """Collects the job that has ended, and then starts the next one or reaches the verdict."""
    with deployment.store.read() as tx:
        run = tx.runs.get(audit.run_id)
    if audit.state == "examining":
        if (pod := _poll(deployment, audit_compute, audit)).state == "running":
            return audit
        if pod.failure is not None:
            return _job_failed(deployment, audit, run, pod.failure)
        audit = _collect(deployment, audit_compute, audit)
    report = _report_so_far(deployment.home, audit, run)
    if report.findings or audit.step == len(steps_of(audit)):
        return settle(deployment, audit, report)
    _start(deployment, audit_compute, audit, run)
    with deployment.store.write() as tx:
        return tx.audits.update(audit.id, "examining", audit.result)


def _start(deployment: Deployment, audit_compute: Compute, audit: Audit, run: Run) -> None:
    step, pod = _current_job(deployment.settings, audit_compute, audit)
    frozen = deployment.home.run_files(run).evidence
    evidence.check(frozen)
    if step is RETRAINING:
        subject = run.subject.model_copy(update={"snapshots": False})
        bundle = deployment.store.bundle(run.submission_id)
        here = {"gpus": deployment.settings.gpus_needed, "free_disk_bytes": disk_needed(subject)}
        order = run.order.model_copy(update={"subject": subject, **here})
        with staged_inputs(deployment, order, bundle) as inputs:
            pod.start("train", inputs=inputs)
    elif step is RETRAINED:
        with deployment.home.scratch() as scratch:
            _only(frozen, Choices, Generate, Loss).write(scratch / EXAM)
            pod.start("exam", exam=scratch / EXAM)
    else:
        trained = step is CHECKPOINT
        with staged_checkpoint(deployment, run.submission_id, weights=trained) as (inputs, _):
            if trained:
                shutil.copyfile(frozen / EXAM, inputs.exam)
            else:
                questions = _only(frozen, Choices, Generate)
                questions.model_copy(update={"untrained": True}).write(inputs.exam)
            pod.start("exam", inputs=inputs)
    log.info("audit %s started phase %s of the %s model", audit.id, step.phase, step.model)


def _only(frozen: Path, *kinds: type) -> Exam:
    exam = Exam.read(frozen / EXAM)
    requests = [request for request in exam.requests if isinstance(request, kinds)]
    return exam.model_copy(update={"requests": requests})


def _poll(deployment: Deployment, audit_compute: Compute, audit: Audit) -> PodState:
    step, pod = _current_job(deployment.settings, audit_compute, audit)
    polled = pod.poll(step.phase, audit)
    with deployment.store.write() as tx:
        tx.audits.note_contact(audit.id, polled.contact)
    return polled.pod


def _collect(deployment: Deployment, audit_compute: Compute, audit: Audit) -> Audit:
    step, pod = _current_job(deployment.settings, audit_compute, audit)
    result = pod.result(TrainingReport) if step.phase == "train" else pod.result(Responses)
    with atomic_path(deployment.home.audit_results(audit.id) / step.result) as partial:
        result.write(partial)
    with deployment.store.write() as tx:
        audit = tx.audits.update(audit.id, "opened", AuditProgress(step=audit.step + 1))
    if step.phase == "exam":
        pod.release_or_leave()
    return audit


def _job_failed(deployment: Deployment, audit: Audit, run: Run, failure: Failure) -> Audit:
    """A model's own failure becomes the verdict the second time that it happens.

    A retrained model's failure never does, because the audit compute may be too small to train.
    """
    step, fault = steps_of(audit)[audit.step], fault_of(JobFailed(failure))
    cause = f"{fault.error}, for the {step.model} model"
    is_own = fault.is_own and step in (CHECKPOINT, UNTRAINED)
    with deployment.store.read() as tx:
        earlier = [each.fault for each in tx.audits.of(audit.submission_id) if each.fault]
    if not (is_own and any(each.is_own for each in earlier)):
        return _give_up_attempt(deployment.store, audit, AttemptFault(error=cause, is_own=is_own))
    finding = Finding(EXAM_FAILED, f"It failed its audit twice: {cause}.")
    report = _report_so_far(deployment.home, audit, run).model_copy(update={"findings": [finding]})
    return settle(deployment, audit, report)


def _give_up_attempt(store: Store, audit: Audit, fault: AttemptFault) -> Audit:
    with store.write() as tx:
        return tx.audits.update(audit.id, "faulted", fault)


def _report_so_far(home: Home, audit: Audit, run: Run) -> AuditReport:
    return report_on(home.run_files(run).evidence, home.audit_results(audit.id))


def _current_job(settings: Settings, audit_compute: Compute, audit: Audit) -> tuple[Step, Pod]:
    step = steps_of(audit)[audit.step]
    return step, Pod(audit_compute, audit.pod_id(step.model), settings)


def _activity(deployment: Deployment, audit_compute: Compute, audit: Audit, wanted: str) -> str:
    if audit.submission_id != wanted:
        return f"waiting for the audit of {audit.submission_id[:12]}"
    if audit.state != "examining":
        return "staging the audit"
    pod = _poll(deployment, audit_compute, audit)
    return f"{steps_of(audit)[audit.step].model} model: {pod.detail}"
