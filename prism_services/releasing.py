"""Giving a pod back. The store says that its run has ended first, so a crash leaks none."""

from prism_core.errors import PrismError
from prism_core.lifecycle import Status
from prism_core.payer import RENTED
from prism_core.submission import Run
from prism_resources.clock import now_ms
from prism_resources.platform import Platform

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
