"""The audit: a miner owns the rented pod, so its checkpoint sits the exam again on our compute.

One audit runs at a time, a step at a time. Only `audit_now` waits for a pod.

An audit's work on the operator's compute: what each pod is given, and what comes back.
"""

import shutil
import time
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from harness.protocol.exam import Choices, Exam, Generate, Loss, Responses
from harness.protocol.order import Order, Phase, Submitted
from harness.protocol.report import Failure, TrainingReport
from prism_core.errors import OperatorFault, PrismError
from prism_core.lifecycle import MAX_AUTO_RETRIES, OPERATOR, Status
from prism_core.outcome import Score
from prism_core.review import Finding
from prism_core.submission import Run
from prism_resources import evidence
from prism_resources.compute import PodState
from prism_resources.files import atomic_path
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_resources.store.audits import Audit
from prism_services.audit import report
from prism_services.audit.champion_rerun import advance_rerun
from prism_services.audit.queue import (
    audit_compute_is_free,
    changed_waits,
    next_to_audit,
    show_waits,
)
from prism_services.audit.report import report_on, results_folder
from prism_services.audit.verdict import EXAM_FAILED, settle
from prism_services.runs.checkpoints import staged_checkpoint
from prism_services.runs.driver import POLL_S, Progress
from prism_services.runs.faults import FAULTS
from prism_services.runs.orders import disk_needed, staged_inputs
from prism_services.runs.results import EXAM, RESPONSES, TRAINING, run_files


class Step(NamedTuple):
    model: str
    """Each has a pod of its own."""
    phase: Phase
    result: str
    """The name under which its result is kept."""


CHECKPOINT = Step("checkpoint", "exam", report.CHECKPOINT_RESPONSES)


UNTRAINED = Step("untrained", "exam", report.UNTRAINED_RESPONSES)


RETRAINING = Step("retrained", "train", report.RETRAINED_TRAINING)


RETRAINED = Step("retrained", "exam", report.RETRAINED_RESPONSES)


def pods_in_use(tx: Transaction) -> set[str]:
    """The pods on the audit compute that an audit or a re-run still needs."""
    audit, rerun = tx.audits.unfinished(), tx.reruns.unfinished()
    return {*(_pods(audit) if audit else ()), *([rerun.pod_id] if rerun else ())}


def due_audit(platform: Platform) -> tuple[str, str] | None:
    """The submission for which `advance_audit` would take a step now, and a name for the step."""
    with platform.store.read() as tx:
        is_stale = bool(changed_waits(platform, tx))
        audit = tx.audits.unfinished()
        row = next_to_audit(platform, tx) if audit_compute_is_free(tx) else None
        opening = (row.id, f"{row.id}/{len(tx.audits.of(row.id))}") if row else None
    if is_stale:
        with platform.store.write() as tx:
            show_waits(platform, tx)
    if audit is None:
        return opening
    if audit.state == "examining" and _poll(platform, audit).state == "running":
        return None
    return audit.submission_id, f"{audit.id}/{audit.result['step']}/{audit.state}"


def advance_audit(platform: Platform, submission_id: str) -> Audit | None:
    """Take the step of this submission's audit that is due, if any. Returns its latest audit."""
    with platform.lock("audit"):
        with platform.store.write() as tx:
            row = next_to_audit(platform, tx) if audit_compute_is_free(tx) else None
            if row is not None and row.id == submission_id:
                _open(platform, tx, submission_id, retrain=False)
            audit = next(reversed(tx.audits.of(submission_id)), None)
        if audit is None or audit.ended_at_ms is not None:
            return audit
        # Outside the `try`: a pod that does not answer is unknown, and its work is not given up.
        pod = _poll(platform, audit) if audit.state == "examining" else None
        if pod is not None and pod.state == "running":
            return audit
        try:
            audit = _step(platform, audit, pod)
        except (PrismError, OSError) as error:
            audit = _broke(platform, audit, str(error))
        if audit.ended_at_ms is not None:
            shutil.rmtree(results_folder(platform, audit), ignore_errors=True)
            for pod_id in _pods(audit):
                platform.audit_compute.release(pod_id)
        return audit


def audit_now(
    platform: Platform, submission_id: str, *, retrain: bool, progress: Progress = lambda _: None
) -> Audit:
    """Wait for a verdict, out of turn. One that stands is returned, and nothing runs again.

    Raises OperatorFault once this call's attempts have all broken.
    """
    with platform.store.read() as tx:
        earlier = [each for each in tx.audits.of(submission_id) if each.state == "faulted"]
    while True:
        with platform.store.write() as tx:
            audits = tx.audits.of(tx.submissions.get(submission_id).id)
            if standing := _standing(audits, retrain=retrain):
                return standing
            broken = [each for each in audits if each.state == "faulted"][len(earlier) :]
            # Hours of training are not repeated unasked.
            if len(broken) > (0 if retrain else MAX_AUTO_RETRIES):
                raise OperatorFault(f"the audit reached no verdict: {broken[-1].result['error']}")
            _check_auditable(tx, submission_id)
            if audit_compute_is_free(tx):
                _open(platform, tx, submission_id, retrain=retrain)
            current, rerun = tx.audits.unfinished(), tx.reruns.unfinished()
        # Whatever is ahead is moved on from here too, as no daemon may be running.
        if current is None:
            progress("waiting for the audit compute")
            if rerun is not None:
                advance_rerun(platform)
        else:
            progress(_activity(platform, current, submission_id))
            advance_audit(platform, current.submission_id)
        time.sleep(POLL_S)


def request_audit(platform: Platform, submission_id: str, *, retrain: bool) -> None:
    """Open an audit out of turn, for the sensor to carry on."""
    with platform.store.write() as tx:
        _check_auditable(tx, submission_id)
        if _standing(tx.audits.of(submission_id), retrain=retrain):
            raise PrismError(f"submission {submission_id} has had that audit, and it stands")
        if not audit_compute_is_free(tx):
            raise PrismError("the audit compute is busy; ask again once its present work has ended")
        _open(platform, tx, submission_id, retrain=retrain)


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


def _open(platform: Platform, tx: Transaction, submission_id: str, *, retrain: bool) -> None:
    run = tx.runs.latest(submission_id)
    assert run is not None
    tx.audits.open(submission_id, run.id, retrain=retrain)
    show_waits(platform, tx)


def _step(platform: Platform, audit: Audit, ended: PodState | None) -> Audit:
    with platform.store.read() as tx:
        run = tx.runs.get(audit.run_id)
    frozen, steps = run_files(platform, run).evidence, steps_of(audit)
    if ended is not None:
        step = _current(audit)
        if ended.failure is not None:
            return _pod_failed(platform, audit, step, ended.failure)
        collect(platform, audit, step)
        with platform.store.write() as tx:
            audit = tx.audits.update(audit.id, "opened", {"step": steps.index(step) + 1})
        if step.phase == "exam":
            platform.audit_compute.release(audit.pod_id(step.model))

    report = report_on(frozen, results_folder(platform, audit))
    if report.findings or audit.result["step"] == len(steps):
        return settle(platform, audit, report)
    start(platform, audit, run, _current(audit))
    with platform.store.write() as tx:
        return tx.audits.update(audit.id, "examining", audit.result)


def _pod_failed(platform: Platform, audit: Audit, step: Step, failure: Failure) -> Audit:
    """A model's own failure is believed the second time. Our machine may be too small to train."""
    cause = f"{failure.reason} at stage {failure.stage}, for the {step.model} model"
    if FAULTS[failure.stage] is OPERATOR:
        return _broke(platform, audit, f"{cause}: {failure.message}")
    with platform.store.read() as tx:
        run, earlier = tx.runs.get(audit.run_id), tx.audits.of(audit.submission_id)
    # The model is the miner's own unless we retrained it.
    is_own = step in (CHECKPOINT, UNTRAINED)
    if not (is_own and any(each.result.get("is_own") for each in earlier)):
        return _broke(platform, audit, cause, is_own=is_own)  # its words could quote the exam
    report = report_on(run_files(platform, run).evidence, results_folder(platform, audit))
    finding = Finding(EXAM_FAILED, f"It failed its audit twice: {cause}.")
    return settle(platform, audit, report.model_copy(update={"findings": [finding]}))


def _broke(platform: Platform, audit: Audit, error: str, *, is_own: bool = False) -> Audit:
    with platform.store.write() as tx:
        audit = tx.audits.update(audit.id, "faulted", {"error": error, "is_own": is_own})
        show_waits(platform, tx)
        return audit


def _current(audit: Audit) -> Step:
    step: Step = steps_of(audit)[audit.result["step"]]
    return step


def _poll(platform: Platform, audit: Audit) -> PodState:
    step = _current(audit)
    return platform.audit_compute.poll(audit.pod_id(step.model), step.phase)


def _pods(audit: Audit) -> set[str]:
    return {audit.pod_id(step.model) for step in steps_of(audit)}


def _activity(platform: Platform, audit: Audit, wanted: str) -> str:
    if audit.submission_id != wanted:
        return f"waiting for the audit of {audit.submission_id[:12]}"
    if audit.state != "examining":
        return "staging the audit"
    return f"{_current(audit).model} model: {_poll(platform, audit).detail}"


def steps_of(audit: Audit) -> list[Step]:
    """They run one after another, so that none slows another's timings or takes its memory."""
    return [CHECKPOINT, UNTRAINED, *([RETRAINING, RETRAINED] if audit.retrain else [])]


def start(platform: Platform, audit: Audit, run: Run, step: Step) -> None:
    compute, pod_id = platform.audit_compute, audit.pod_id(step.model)
    frozen = run_files(platform, run).evidence
    evidence.check(frozen)
    if step is RETRAINING:
        order = Order.model_validate_json(run.order)
        assert isinstance(order.subject, Submitted)
        subject = order.subject.model_copy(update={"snapshots": False})
        with platform.store.read() as tx:
            bundle = tx.submissions.bundle(run.submission_id)
        here = {"gpus": platform.settings.gpus_needed, "free_disk_bytes": disk_needed(subject)}
        order = order.model_copy(update={"subject": subject, **here})
        with staged_inputs(platform, order, bundle) as inputs:
            compute.provide(pod_id, inputs.root)
    elif step is RETRAINED:
        exam = report.results_folder(platform, audit) / EXAM
        _only(frozen, Choices, Generate, Loss).write(exam)
        compute.put_exam(pod_id, exam)
        exam.unlink()
    else:
        trained = step is CHECKPOINT
        with staged_checkpoint(platform, run.submission_id, weights=trained) as (inputs, _):
            if trained:
                shutil.copyfile(frozen / EXAM, inputs.exam)
            else:
                questions = _only(frozen, Choices, Generate)
                questions.model_copy(update={"untrained": True}).write(inputs.exam)
            compute.provide(pod_id, inputs.root)
    compute.start(pod_id, step.phase)


def collect(platform: Platform, audit: Audit, step: Step) -> None:
    pod_id = audit.pod_id(step.model)
    name = TRAINING if step.phase == "train" else RESPONSES
    with atomic_path(report.results_folder(platform, audit) / step.result) as partial:
        platform.audit_compute.fetch(pod_id, f"results/{name}", partial)
        try:
            (TrainingReport if step.phase == "train" else Responses).read(partial)
        except (FileNotFoundError, ValidationError):
            raise OperatorFault(f"pod {pod_id} reports success, but has no usable {name}") from None


def _only(frozen: Path, *kinds: type) -> Exam:
    exam = Exam.read(frozen / EXAM)
    requests = [request for request in exam.requests if isinstance(request, kinds)]
    return exam.model_copy(update={"requests": requests})
