"""Starting a run on a pod."""

from harness.protocol.order import Order
from prism_core.lifecycle import OPERATOR, PAYER, Status
from prism_core.payer import Backend
from prism_core.submission import Run, Submission
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_services.foundations.packs import current_pack
from prism_services.foundations.rounds import known_metagraph
from prism_services.runs.orders import make_order, staged_inputs, training_subject
from prism_services.runs.pods import end_run, rent
from prism_services.runs.steps import fail, step


def no_pod_free(platform: Platform) -> str:
    return f"a free pod: all {platform.settings.pods_at_once} are in use"


def free_pods(platform: Platform, tx: Transaction) -> int:
    return platform.settings.pods_at_once - len(tx.runs.unreleased())


def launch(platform: Platform, submission_id: str) -> Run | None:
    """Take a screened submission as far towards training as it can go without waiting."""
    with step(platform, submission_id) as (submission, run):
        if submission.status not in (Status.QUEUED, Status.PROVISIONING):
            return run
        if run is not None and run.state == "harvested":
            with platform.store.write() as tx:
                tx.submissions.move(submission_id, Status.SCORING, {"note": "measured already"})
            return run
        if submission.cancel_asked_at_ms or (run and run.has_ended and not run.released_at_ms):
            return None
        # The run is in the store before its pod exists, so a crash leads back to the same pod.
        if run is None or run.state == "failed":
            run = _reserve(platform, submission)
        if run is not None and run.state == "renting":
            run = rent(platform, run)
        if run is not None and run.state in ("booting", "training"):
            run = _order(platform, submission, run)
        if run is None:
            return None

        with platform.store.read() as tx:
            bundle = tx.submissions.bundle(submission_id)
        compute = platform.compute_for(run)
        with staged_inputs(platform, Order.model_validate_json(run.order), bundle) as inputs:
            compute.provide(run.pod_id, inputs.root)
        compute.start(run.pod_id, "train")
        with platform.store.write() as tx:
            detail = {"pod_id": run.pod_id, "backend": run.backend}
            tx.submissions.move(submission_id, Status.RUNNING, detail, pod_id=run.pod_id)
            return tx.runs.update(run.id, seen=None, not_before_ms=0)


def _reserve(platform: Platform, submission: Submission) -> Run | None:
    with platform.store.read() as tx:
        if tx.runs.verdict(submission.id, None) is None:
            return None
        bundle = tx.submissions.bundle(submission.id)
    # Nobody pays for a pod whose order or exam could not be made.
    current_pack(platform)
    training_subject(platform, bundle)
    known_metagraph(platform)  # opens the first round
    payment = _payment(platform, submission.id)
    with platform.store.write() as tx:
        if payment is None:
            fail(tx, submission, PAYER, "no provider key is kept for it; retry it with one")
            return None
        if free_pods(platform, tx) <= 0:
            if submission.status is Status.PROVISIONING:
                detail = {"no_capacity": True, "note": f"waiting for {no_pod_free(platform)}"}
                tx.submissions.move(submission.id, Status.QUEUED, detail)
            tx.submissions.wait(submission.id, no_pod_free(platform))
            return None
        if submission.status is Status.QUEUED:
            tx.submissions.move(submission.id, Status.PROVISIONING)
        backend, payer = payment
        round = tx.rounds.current().number
        return tx.runs.open(
            submission.id, backend=backend, payer=payer, order="", launch_round=round
        )


def _payment(platform: Platform, submission_id: str) -> tuple[Backend, str] | None:
    settings = platform.settings
    if not settings.rents_pods:
        return settings.compute[0], "operator"
    if (payer := platform.vault.get(submission_id)) and payer.provider in settings.compute:
        return payer.provider, "miner"
    falls_back = settings.allow_operator_lium and "lium" in settings.compute
    return ("lium", "operator") if falls_back else None


def _order(platform: Platform, submission: Submission, run: Run) -> Run | None:
    """The order is made only once the machine is up, so a long wait holds no round's seed."""
    machine = platform.compute_for(run).boot(run.pod_id)
    if machine.failure is not None:
        end_run(platform, submission, run, OPERATOR, machine.failure.message)
        return None
    if machine.state == "running":
        with platform.store.write() as tx:
            tx.submissions.wait(submission.id, f"its pod: {machine.detail}")
            tx.runs.update(run.id, seen=None)
        return None
    if run.state == "training":
        return run
    with platform.store.read() as tx:
        bundle = tx.submissions.bundle(submission.id)
    subject = training_subject(platform, bundle)
    with platform.store.write() as tx:
        round = tx.rounds.current()
        order = make_order(platform, subject, round, submission.id).model_dump_json()
        return tx.runs.update(
            run.id, state="training", order=order, launch_round=round.number, seen="done"
        )
