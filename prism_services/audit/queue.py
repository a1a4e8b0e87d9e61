"""Chooses the next score to audit, and has audits, re-runs and the playground take turns."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness.protocol.layout import RunFolder
from prism_core.errors import PrismError
from prism_core.lifecycle import OPERATOR
from prism_core.submission import Submission
from prism_resources.clock import now_ms
from prism_resources.compute import Compute
from prism_resources.deployment import Deployment
from prism_resources.settings import Settings
from prism_resources.store import Transaction
from prism_resources.store.audits import AttemptFault
from prism_services.foundations.rounds import awaiting_audit
from prism_services.runs.driver import AttendedPod, JobFailed, attended_pod, may_try_again
from prism_services.runs.faults import FAULTS
from prism_services.runs.steps import cause_of


def next_to_audit(settings: Settings, tx: Transaction) -> Submission | None:
    """Returns the highest score that waits, if the audit compute is free.

    A submission whose last audit broke sits out for a while, so that it holds up no other.
    """
    for row in awaiting_audit(settings, tx) if audit_compute_is_free(tx) else ():
        if may_try_again([audit.ended_at_ms or 0 for audit in tx.audits.of(row.id)]):
            return row
    return None


def show_waits(deployment: Deployment) -> None:
    """Brings the reason that each scored submission shows for waiting up to date."""
    with deployment.store.read() as tx:
        if not _changed_waits(deployment.settings, tx):
            return
    with deployment.store.write() as tx:
        for id, reason in _changed_waits(deployment.settings, tx).items():
            since_ms = (tx.submissions.get(id).waiting_since_ms or now_ms()) if reason else None
            tx.submissions.update(id, waiting_for=reason, waiting_since_ms=since_ms)


def _changed_waits(settings: Settings, tx: Transaction) -> dict[str, str | None]:
    wanted = {row.id: _reason(tx, row.id) for row in awaiting_audit(settings, tx)}
    shown = tx.audits.shown_waits()
    return {id: wanted.get(id) for id in {*wanted, *shown} if wanted.get(id) != shown.get(id)}


def _reason(tx: Transaction, submission_id: str) -> str:
    audits = tx.audits.of(submission_id)
    if not audits:
        return "its audit: no score is paid before it has passed one, and the best go first"
    if fault := audits[-1].fault:
        return f"its audit, which broke and will be tried again: {fault.error}"
    return "its audit, which is under way"


IN_USE, LEASE_S = "audit-compute", 900
"""The lease is long enough for a checkpoint to be sent, as nothing renews it meanwhile."""


log = logging.getLogger(__name__)


def audit_compute_is_free(tx: Transaction) -> bool:
    """Returns whether a job may start. Sharing the machine would spoil an audit's timings."""
    return not (tx.audits.unfinished() or tx.reruns.unfinished() or tx.leases.is_held(IN_USE))


@contextmanager
def leased_pod(
    deployment: Deployment, audit_compute: Compute, inputs: RunFolder
) -> Iterator[AttendedPod]:
    """Yields a pod on the audit compute. If this process dies, the reconciler deletes the pod."""
    pod_id = f"prism-playground-{secrets.token_hex(6)}"
    names, renewed = (IN_USE, f"pod/{pod_id}"), time.monotonic()

    def renew(_: str) -> None:
        nonlocal renewed
        if time.monotonic() - renewed > LEASE_S / 10:
            renewed = time.monotonic()
            with deployment.store.write() as tx:
                for name in names:
                    tx.leases.renew(name, pod_id, seconds=LEASE_S)

    with deployment.store.write() as tx:
        if not audit_compute_is_free(tx):
            raise PrismError("the audit compute is at work on an audit, a re-run or another prompt")
        for name in names:
            tx.leases.take(name, pod_id, seconds=LEASE_S)
    try:
        with attended_pod(deployment.settings, audit_compute, inputs, renew, pod_id=pod_id) as pod:
            yield pod
    finally:
        with deployment.store.write() as tx:
            for name in names:
                tx.leases.release(name, pod_id)


def fault_of(error: Exception) -> AttemptFault:
    """Says why an attempt broke. A model's own words are left out, as they could quote the exam."""
    if isinstance(error, JobFailed) and FAULTS[error.failure.stage] is not OPERATOR:
        cause = f"{error.failure.reason} at stage {error.failure.stage}"
        return AttemptFault(error=cause, is_own=True)
    if not isinstance(error, PrismError | OSError):
        log.error("an attempt broke unexpectedly", exc_info=error)
    return AttemptFault(error=cause_of(error))
