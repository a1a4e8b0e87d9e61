"""Starts a screened submission's run: reserves a place, rents a pod and starts the training."""

from harness.protocol.report import Download
from prism_core.lifecycle import OPERATOR, PAYER, Status
from prism_core.payer import Backend
from prism_core.submission import Submission
from prism_resources.compute.backends import Backends
from prism_resources.deployment import Deployment
from prism_resources.runs import Run
from prism_resources.settings import Settings
from prism_resources.store import Transaction
from prism_services.foundations.packs import current_pack
from prism_services.foundations.terms import terms_id, terms_of
from prism_services.runs.exam import drawn_exam
from prism_services.runs.orders import (
    make_order,
    package_rules,
    reference_efforts,
    staged_inputs,
    training_subject,
)
from prism_services.runs.pods import activity_of, end_run, pod_of, pod_state, rent
from prism_services.runs.steps import fail, step


def no_pod_free(settings: Settings) -> str:
    turns = ", or the GPUs are verifying another submission" * settings.audits_share_the_gpus
    return (
        f"Waiting for a free pod: the limit of {settings.pods_at_once} at a time is reached{turns}."
    )


def free_pods(settings: Settings, tx: Transaction) -> int:
    if settings.audits_share_the_gpus and _audit_compute_has_work(settings, tx):
        return 0
    return settings.pods_at_once - len(tx.runs.unreleased())


def _audit_compute_has_work(settings: Settings, tx: Transaction) -> bool:
    """A first sealed exam goes before the next run, or a long queue would put off all pay."""
    in_use = next((text.id for text in tx.sealed.unretired()), None)
    waiting = tx.sealed.unexamined(settings.recipe.competition_id, in_use)
    return tx.audit_compute_is_taken() or any(
        not tx.sealed.exams(submission_id=id) for id in waiting
    )


def launch(deployment: Deployment, backends: Backends, submission_id: str) -> Run | None:
    """Takes a screened submission as far towards training as it can go without waiting."""
    with step(deployment, submission_id) as (submission, run):
        if submission.status not in (Status.QUEUED, Status.PROVISIONING):
            return run
        if run is not None and run.state == "harvested":
            with deployment.store.write() as tx:
                tx.submissions.move(submission_id, Status.SCORING, {"note": "measured already"})
            return run
        if submission.cancel_asked_at_ms or (run and run.has_ended and not run.released_at_ms):
            return None
        # The run is in the store before its pod exists, so a crash leads back to the same pod.
        if run is None or run.state == "failed":
            run = _reserve(deployment, submission)
        if run is not None and run.state == "renting":
            run = rent(deployment, backends, run)
        if run is not None and run.state in ("booting", "training"):
            run = _order(deployment, backends, submission, run)
        if run is None:
            return None

        pod = pod_of(deployment.settings, backends, run)
        exam = drawn_exam(deployment, run) if pod.compute.takes_exam_first else None
        with staged_inputs(deployment, run.order, deployment.store.bundle(submission_id)) as inputs:
            pod.start("train", inputs=inputs, exam=exam)
        with deployment.store.write() as tx:
            detail = {"pod_id": run.pod_id, "backend": run.backend}
            tx.submissions.move(submission_id, Status.RUNNING, detail, pod_id=run.pod_id)
            return tx.runs.update(run.id, phase_result=None, not_before_ms=0)


def _reserve(deployment: Deployment, submission: Submission) -> Run | None:
    with deployment.store.read() as tx:
        if tx.runs.verdict(submission.id, None) is None:
            return None
        bundle = tx.submissions.bundle(submission.id)
    # Nobody pays for a pod whose order or exam could not be made.
    current_pack(deployment)
    training_subject(deployment, bundle)
    payment = _payment(deployment, submission.id)
    with deployment.store.write() as tx:
        if payment is None:
            fail(
                tx,
                submission,
                PAYER,
                "no provider key is stored to pay for its pod; retry it with your key",
            )
            return None
        if free_pods(deployment.settings, tx) <= 0:
            reason = no_pod_free(deployment.settings)
            if submission.status is Status.PROVISIONING:
                detail = {"no_capacity": True, "note": reason}
                tx.submissions.move(submission.id, Status.QUEUED, detail)
            tx.submissions.wait(submission.id, reason)
            return None
        if submission.status is Status.QUEUED:
            tx.submissions.move(submission.id, Status.PROVISIONING)
        backend, payer = payment
        round = tx.rounds.current().number
        return tx.runs.open(submission.id, backend=backend, payer=payer, launch_round=round)


def _payment(deployment: Deployment, submission_id: str) -> tuple[Backend, str] | None:
    settings = deployment.settings
    if not settings.rents_pods:
        return settings.compute[0], "operator"
    if (payer := deployment.vault.get(submission_id)) and payer.provider in settings.compute:
        return payer.provider, "miner"
    falls_back = settings.allow_operator_lium and "lium" in settings.compute
    return ("lium", "operator") if falls_back else None


def _order(
    deployment: Deployment, backends: Backends, submission: Submission, run: Run
) -> Run | None:
    """Makes the order once the machine is up, so that a long wait holds back no round's seed."""
    machine = pod_state(deployment.settings, backends, run, "boot")
    if machine.failure is not None:
        end_run(deployment, backends, submission, run, OPERATOR, machine.failure.message)
        return None
    if machine.state == "running":
        with deployment.store.write() as tx:
            tx.submissions.wait(submission.id, activity_of(machine))
            tx.runs.update(run.id, phase_result=None)
        return None
    if run.state == "training":
        return run
    return give_order(deployment, run)


def give_order(deployment: Deployment, run: Run, *, same_as: list[Download] | None = None) -> Run:
    """Stores a run's order. A verification gets a secret seed, and the packages `same_as`."""
    bundle, terms = deployment.store.bundle(run.submission_id), terms_of(deployment)
    subject, changes = training_subject(deployment, bundle), dict[str, object]()
    if run.payer == "operator":
        changes["reference_efforts"] = reference_efforts(deployment, run.backend)
    if run.audit_id:
        changes["packages"] = package_rules(deployment, bundle, same_as)
    with deployment.store.write() as tx:
        round = tx.rounds.current()
        if run.audit_id:
            seed = int.from_bytes(round.derive("seed", str(run.id))[:4]) >> 1
            changes["plan"] = subject.plan.model_copy(update={"seed": seed})
        return tx.runs.update(
            run.id,
            state="training",
            order=make_order(
                deployment, subject.model_copy(update=changes), round, run.submission_id
            ),
            launch_round=round.number,
            terms_id=terms_id(deployment, tx, terms),
            phase_result="done",
        )
