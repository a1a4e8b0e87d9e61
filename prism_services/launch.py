"""Starting a run on a pod."""

from harness.protocol.order import Order
from prism_core.lifecycle import Status
from prism_core.submission import Run, Submission
from prism_resources.platform import Platform
from prism_services.epochs import known_metagraph
from prism_services.orders import make_order, staged_inputs, submitted
from prism_services.packs import current_pack
from prism_services.steps import step


def no_pod_free(platform: Platform) -> str:
    return f"a free pod: all {platform.settings.max_pods} are in use"


def launch(platform: Platform, submission_id: str) -> Run | None:
    """Start training a screened submission, unless a run exists or no pod is free."""
    with step(platform, submission_id) as (submission, run):
        if submission.status not in (Status.QUEUED, Status.PROVISIONING):
            return run
        if run is not None and run.state == "harvested":
            with platform.store.write() as tx:
                tx.submissions.move(submission_id, Status.SCORING, {"note": "measured already"})
            return run
        if run is None or run.state == "failed":
            run = _reserve(platform, submission)
        if run is None:
            return None

        # The run is in the store before its pod exists, so a crash here leads back to the same pod.
        with platform.store.read() as tx:
            bundle = tx.submissions.bundle(submission_id)
        with staged_inputs(platform, Order.model_validate_json(run.order), bundle) as inputs:
            platform.compute.provide(run.pod_id, inputs.root)
        platform.compute.start(run.pod_id, "train")
        with platform.store.write() as tx:
            detail = {"pod_id": run.pod_id, "backend": run.backend}
            tx.submissions.move(submission_id, Status.RUNNING, detail, pod_id=run.pod_id)
        return run


def _reserve(platform: Platform, submission: Submission) -> Run | None:
    with platform.store.read() as tx:
        if tx.runs.verdict(submission.id, None) is None:
            return None
        bundle = tx.submissions.bundle(submission.id)
    current_pack(platform)  # nobody pays for a pod whose exam could not be set
    known_metagraph(platform)  # opens the first round
    subject = submitted(platform, bundle)
    with platform.store.write() as tx:
        free = len(tx.runs.unreleased()) < platform.settings.max_pods
        if not free:
            if submission.status is Status.PROVISIONING:
                detail = {"no_capacity": True, "note": f"waiting for {no_pod_free(platform)}"}
                tx.submissions.move(submission.id, Status.QUEUED, detail)
            tx.submissions.wait(submission.id, no_pod_free(platform))
            return None
        if submission.status is Status.QUEUED:
            tx.submissions.move(submission.id, Status.PROVISIONING)
        round = tx.rounds.current()
        order = make_order(platform, subject, round, submission.id)
        backend = platform.compute.name
        return tx.runs.open(
            submission.id, backend=backend, order=order.model_dump_json(), launch_round=round.number
        )
