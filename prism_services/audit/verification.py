"""Runs an audit, which verifies a claim by training it again on the operator's own compute.

A miner controls the pod that they rent, so its results and its weights are only a claim. An audit
has three steps. First the claimed checkpoint takes the pod's exam again, which is cheap and shows
edited results. Then the entry is trained from its patch, with a seed that its miner does not know.
Last, that model takes an exam of its own. This run, the verification, then replaces the claim.

Each call takes one step, and only `audit_now` waits for a pod.
"""

import contextlib
import logging
import shutil
import time
from enum import IntEnum
from functools import partial

from harness.protocol.exam import Responses
from harness.protocol.order import Phase
from prism_core.errors import OperatorFault, PrismError, Refusal
from prism_core.lifecycle import MAX_AUTO_RETRIES, Status
from prism_core.outcome import Score
from prism_core.review import Finding
from prism_resources import evidence
from prism_resources.checkpoints import BadArtifact, CheckpointPruned, pruned_at
from prism_resources.clock import now_ms
from prism_resources.compute import Compute
from prism_resources.deployment import Deployment
from prism_resources.files import atomic_path
from prism_resources.runs import Run
from prism_resources.store import Transaction
from prism_resources.store.audits import AttemptFault, Audit, AuditProgress, Rerun
from prism_services.audit import jobs
from prism_services.audit.champion_rerun import advance_rerun
from prism_services.audit.queue import next_claim, show_waits
from prism_services.audit.sealed_loss import advance_sealed_exam
from prism_services.audit.verdict import (
    EXAM_FAILED,
    NOT_VERIFIABLE,
    checkpoint_report,
    settle_claim,
    settle_verification,
)
from prism_services.foundations.packs import current_pack
from prism_services.intake.accept import apply_patch
from prism_services.runs.checkpoints import staged_checkpoint, verify_parked
from prism_services.runs.driver import POLL_S, Pod, Progress
from prism_services.runs.exam import send_exam
from prism_services.runs.launch import give_order
from prism_services.runs.orders import staged_inputs
from prism_services.runs.pods import keep_evidence
from prism_services.runs.results import EXAM, RESPONSES, Harvest

log = logging.getLogger(__name__)


class Step(IntEnum):
    CHECKPOINT_EXAM = 0
    TRAINING = 1
    EXAM = 2


DOING = ("examining the claimed checkpoint", "training again", "examining the new model")


def due_audit(deployment: Deployment, audit_compute: Compute) -> tuple[str, str] | None:
    """Returns the submission whose audit can take a step now, and a name for that step."""
    show_waits(deployment)
    with deployment.store.read() as tx:
        if (audit := tx.audits.unfinished()) is None:
            claim = _claim_to_open(deployment, tx)
            return (claim, f"{claim}/{len(tx.audits.of(claim))}") if claim else None
        pod, phase = _present_job(deployment, tx, audit_compute, audit)
    if jobs.is_at_work(deployment.store, pod, audit, phase):
        return None
    return audit.submission_id, f"{audit.id}/{audit.step}/{audit.state}"


def advance_audit(
    deployment: Deployment, audit_compute: Compute, submission_id: str
) -> Audit | None:
    """Takes the step of this submission's audit that is due, if any. Returns its latest audit."""
    with deployment.home.lock("audit"):
        with deployment.store.write() as tx:
            if _claim_to_open(deployment, tx) == submission_id:
                _open(tx, submission_id, retrain=True)
            audit = next(reversed(tx.audits.of(submission_id)), None)
        if audit is None or audit.ended_at_ms is not None:
            return audit
        try:
            _take_step(deployment, audit_compute, audit)
        except Exception as error:  # noqa: BLE001
            # Whatever broke, the attempt must end, or it would hold the audit compute for good.
            _attempt_broke(deployment, submission_id, jobs.fault_of(error))
        audit = _latest(deployment, submission_id)
        if audit.ended_at_ms is not None:
            _release(deployment, audit_compute, audit)
            if not audit.fault:
                deployment.duties.done("audit")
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

    Without `retrain`, the audit ends after its first step, and a claim that passes stays a claim.
    Raises OperatorFault once this call's attempts have all broken.
    """
    with deployment.store.read() as tx:
        earlier = sum(audit.fault is not None for audit in tx.audits.of(submission_id))
    while True:
        with deployment.store.write() as tx:
            if standing := _standing(tx, submission_id, retrain=retrain):
                return standing
            faults = [audit.fault for audit in tx.audits.of(submission_id) if audit.fault][earlier:]
            # Hours of training are not repeated unasked.
            if len(faults) > (0 if retrain else MAX_AUTO_RETRIES):
                raise OperatorFault(f"the audit reached no verdict: {faults[-1].error}")
            _check_auditable(deployment, tx, submission_id, retrain=retrain)
            if jobs.audit_compute_is_free(deployment.settings, tx):
                _open(tx, submission_id, retrain=retrain)
            job = tx.audit_job()
        # Whatever is ahead is moved on from here too, as no daemon may be running.
        if isinstance(job, Audit) and job.submission_id == submission_id:
            progress(_activity(deployment, audit_compute, job))
        else:
            progress("waiting for the audit machine to finish other work")
        if isinstance(job, Audit):
            advance_audit(deployment, audit_compute, job.submission_id)
        elif isinstance(job, Rerun):
            advance_rerun(deployment, audit_compute)
        elif job is not None:
            advance_sealed_exam(deployment, audit_compute, job.submission_id)
        time.sleep(POLL_S)


def request_audit(deployment: Deployment, submission_id: str, *, retrain: bool) -> None:
    """Opens an audit out of turn, for the sensor to carry on."""
    with deployment.store.write() as tx:
        _check_auditable(deployment, tx, submission_id, retrain=retrain)
        if _standing(tx, submission_id, retrain=retrain):
            raise PrismError(
                f"submission {submission_id} has already had that audit, and its verdict stands"
            )
        if not jobs.audit_compute_is_free(deployment.settings, tx):
            raise PrismError("the audit compute is busy; ask again once its present work has ended")
        _open(tx, submission_id, retrain=retrain)


def _claim_to_open(deployment: Deployment, tx: Transaction) -> str | None:
    is_free = jobs.audit_compute_is_free(deployment.settings, tx)
    claim = next_claim(deployment.settings, tx) if is_free else None
    return claim.id if claim else None


def _standing(tx: Transaction, submission_id: str, *, retrain: bool) -> Audit | None:
    """The audit that makes another needless: a failed one, or a passed one that did as much."""
    is_verified = tx.submissions.get(submission_id).is_verified
    for audit in reversed(tx.audits.of(submission_id)):
        did_as_much = (audit.retrain and is_verified) or not retrain
        if audit.state == "failed" or (audit.state == "passed" and did_as_much):
            return audit
    return None


def _check_auditable(
    deployment: Deployment, tx: Transaction, submission_id: str, *, retrain: bool
) -> None:
    row, run = tx.submissions.get(submission_id), tx.runs.latest(submission_id)
    if run is None or row.status is not Status.TERMINATED or not isinstance(row.outcome, Score):
        raise PrismError(f"submission {row.id} has no measured score to audit: it is {row.status}")
    if (verdict := tx.runs.verdict(row.id, run.id)) and not verdict.is_clean:
        raise PrismError(f"submission {row.id} failed its review, which no audit can undo")
    if not retrain and (when := pruned_at(deployment.home.run_files(run).checkpoint)):
        raise PrismError(f"{CheckpointPruned(when)}: add --retrain to train it from its patch")


def _open(tx: Transaction, submission_id: str, *, retrain: bool) -> None:
    run = tx.runs.latest(submission_id)
    assert run is not None
    tx.audits.open(submission_id, run.id, retrain=retrain)


def _latest(deployment: Deployment, submission_id: str) -> Audit:
    with deployment.store.read() as tx:
        return tx.audits.of(submission_id)[-1]


def _present_job(
    deployment: Deployment, tx: Transaction, audit_compute: Compute, audit: Audit
) -> tuple[Pod, Phase]:
    pod_id = (tx.runs.of_audit(audit.id) or audit).pod_id
    phase: Phase = "train" if audit.step == Step.TRAINING else "exam"
    return Pod(audit_compute, pod_id, deployment.settings), phase


def _take_step(deployment: Deployment, audit_compute: Compute, audit: Audit) -> None:
    """Collects the job that has ended, and then starts the next one or reaches the verdict."""
    with deployment.store.read() as tx:
        claim, run = tx.runs.get(audit.run_id), tx.runs.of_audit(audit.id)
        pod, phase = _present_job(deployment, tx, audit_compute, audit)
    drive = partial(jobs.drive, deployment.store, pod, audit, phase)
    if run is None:
        if not _first_step(deployment, pod, audit, claim):
            return
    elif audit.step == Step.TRAINING:
        if not drive(partial(_start_training, deployment, pod, claim, run)):
            return
    else:
        if drive(partial(send_exam, deployment, pod, run)):
            keep_evidence(deployment.home, audit_compute, run)
            settle_verification(deployment, audit, claim, run)
        return
    with deployment.store.write() as tx:
        if run is None:
            backend, round = deployment.settings.audit_backend, tx.rounds.current().number
            tx.runs.open(
                claim.submission_id, backend=backend, launch_round=round, audit_id=audit.id
            )
        audit = tx.audits.update(audit.id, "opened", AuditProgress(step=audit.step + 1))
    _take_step(deployment, audit_compute, audit)


def _first_step(deployment: Deployment, pod: Pod, audit: Audit, claim: Run) -> bool:
    """Examines the claimed checkpoint. Returns True once the entry is to be trained again."""
    files = deployment.home.run_files(claim)

    def start() -> None:
        evidence.check(files.evidence)
        with staged_checkpoint(deployment, claim.submission_id) as (inputs, _):
            shutil.copyfile(files.evidence / EXAM, inputs.exam)
            pod.start("exam", inputs=inputs)

    if audit.retrain and audit.state == "opened":
        current_pack(deployment)  # nothing is trained whose exam could not be drawn
        try:
            apply_patch(deployment.pin, deployment.store.bundle(claim.submission_id))
            verify_parked(deployment.home, claim)
        except (BadArtifact, CheckpointPruned) as error:
            log.warning(
                "audit %s trains at once, with no checkpoint to examine: %s", audit.id, error
            )
            return True
        except Refusal as refusal:  # it was accepted under an earlier release's limits
            _settle_unproved(deployment, audit, Finding(NOT_VERIFIABLE, str(refusal)))
            return False
    if not jobs.drive(deployment.store, pod, audit, "exam", start):
        return False
    if not (kept := files.evidence_of(audit.id)).exists():
        with atomic_path(kept) as folder:
            folder.mkdir()
            pod.result(Responses).write(folder / RESPONSES)
            evidence.freeze(folder)
    pod.release_or_leave()
    report = checkpoint_report(deployment.home, audit, claim)
    if report.findings or not audit.retrain:
        settle_claim(deployment, audit, report)
        return False
    return True


def _start_training(deployment: Deployment, pod: Pod, claim: Run, run: Run) -> None:
    if run.state == "renting":
        claimed = Harvest.read(deployment.home.run_files(claim).evidence)
        run = give_order(deployment, run, same_as=claimed.downloads)
    with staged_inputs(deployment, run.order, deployment.store.bundle(run.submission_id)) as inputs:
        pod.start("train", inputs=inputs)


def _attempt_broke(deployment: Deployment, submission_id: str, fault: AttemptFault) -> None:
    """A model's own failure becomes the verdict the second time that it happens."""
    with deployment.store.read() as tx:
        *earlier, audit = tx.audits.of(submission_id)
    if audit.ended_at_ms is not None:
        return
    if fault.is_own and any(each.fault and each.fault.is_own for each in earlier):
        # Installing or training can fail for want of a machine like the pod, which spends no slot.
        code = EXAM_FAILED if fault.error.endswith("stage battery") else NOT_VERIFIABLE
        finding = Finding(code, f"It failed its audit twice: {fault.error}.")
        with contextlib.suppress(OperatorFault):
            _settle_unproved(deployment, audit, finding)
            return
    with deployment.store.write() as tx:
        tx.audits.update(audit.id, "faulted", fault)


def _settle_unproved(deployment: Deployment, audit: Audit, finding: Finding) -> None:
    with deployment.store.read() as tx:
        claim = tx.runs.get(audit.run_id)
    report = checkpoint_report(deployment.home, audit, claim)
    settle_claim(deployment, audit, report.model_copy(update={"findings": [finding]}))


def _release(deployment: Deployment, audit_compute: Compute, audit: Audit) -> None:
    """Releases an ended audit's pod, and records what its verification cost."""
    with deployment.store.read() as tx:
        run = tx.runs.of_audit(audit.id)
    if run is None:
        Pod(audit_compute, audit.pod_id, deployment.settings).release_or_leave()
        return
    if run.state in ("training", "examining"):  # for the operator, who will want its logs
        with contextlib.suppress(PrismError, OSError):
            keep_evidence(deployment.home, audit_compute, run)
    Pod(audit_compute, run.pod_id, deployment.settings).release_or_leave()
    shutil.rmtree(deployment.home.run_files(run).incoming, ignore_errors=True)
    rental = audit_compute.rental(run.pod_id)
    with deployment.store.write() as tx:
        tx.runs.update(
            run.id,
            state="harvested" if run.state == "harvested" else "failed",
            released_at_ms=now_ms(),
            rental=rental,
            cost_usd=rental.cost_usd(now_ms()) if rental else None,
        )


def _activity(deployment: Deployment, audit_compute: Compute, audit: Audit) -> str:
    if audit.state == "opened":
        return DOING[audit.step]
    with deployment.store.read() as tx:
        pod, phase = _present_job(deployment, tx, audit_compute, audit)
    state = pod.poll(phase if audit.state == "examining" else "boot", audit, quick=True).pod
    return f"{DOING[audit.step]}: {state.detail}"
