"""Asking for a machine. Call it within a step."""

from prism_core.lifecycle import PAYER, Status
from prism_core.submission import Run
from prism_resources.clock import now_ms
from prism_resources.compute import NoCapacity, RentRefused
from prism_resources.platform import Platform
from prism_services.steps import end_run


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
