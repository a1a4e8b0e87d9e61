"""What the jobs of the audit compute share: taking turns, driving a pod, and ending on a fault.

The jobs are audits, sealed exams, the champion's re-runs and the playground's prompts. They run one
at a time, because sharing the machine would spoil their timings and could exhaust its memory.
"""

import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness.protocol.layout import RunFolder
from harness.protocol.order import Phase
from prism_core.errors import PrismError
from prism_core.lifecycle import OPERATOR
from prism_resources.compute import Compute, PodState
from prism_resources.deployment import Deployment
from prism_resources.runs import PodContact
from prism_resources.settings import Settings
from prism_resources.store import Store, Transaction
from prism_resources.store.audits import AttemptFault, AuditJob
from prism_resources.store.database import PLAYGROUND_LEASE
from prism_services.runs.driver import AttendedPod, JobFailed, Pod, attended_pod
from prism_services.runs.faults import FAULTS
from prism_services.runs.steps import cause_of

LEASE_S = 900
"""The lease is long enough for a checkpoint to be sent, as nothing renews it meanwhile."""

log = logging.getLogger(__name__)


def audit_compute_is_free(settings: Settings, tx: Transaction) -> bool:
    is_training = settings.audits_share_the_gpus and tx.runs.unreleased()
    return not (is_training or tx.audit_compute_is_taken())


def is_at_work(store: Store, pod: Pod, job: AuditJob, phase: Phase) -> bool:
    """Polls a job's pod, and returns whether there is nothing to do but wait for it."""
    return job.state != "opened" and poll(store, pod, job, phase).state == "running"


def drive(store: Store, pod: Pod, job: AuditJob, phase: Phase, start: Callable[[], object]) -> bool:
    """Rents the pod and calls `start`, as far as that goes without waiting.

    Returns True once the phase has ended well. Raises JobFailed if the boot or the phase failed.
    """
    if job.state == "opened":
        pod.compute.rent(pod.id)
    if (found := poll(store, pod, job, phase)).failure is not None:
        raise JobFailed(found.failure)
    if job.state == "examining":
        return found.state == "done"
    if found.state == "done":
        start()
    if found.state == "done" or job.state == "opened":
        with store.write() as tx:
            tx.audits.note(job, PodContact(), "examining" if found.state == "done" else "booting")
    return False


def poll(store: Store, pod: Pod, job: AuditJob, phase: Phase) -> PodState:
    polled = pod.poll(phase if job.state == "examining" else "boot", job)
    if any(getattr(job, name) != value for name, value in vars(polled.contact).items()):
        with store.write() as tx:
            tx.audits.note(job, polled.contact)
    return polled.pod


def fault_of(error: Exception) -> AttemptFault:
    """Says why an attempt broke. A model's own words are left out, as they could quote the exam."""
    if isinstance(error, JobFailed) and FAULTS[error.failure.stage] is not OPERATOR:
        cause = f"{error.failure.reason} at stage {error.failure.stage}"
        return AttemptFault(error=cause, is_own=True)
    if not isinstance(error, PrismError | OSError):
        log.error("an attempt broke unexpectedly", exc_info=error)
    return AttemptFault(error=cause_of(error))


@contextmanager
def leased_pod(
    deployment: Deployment, audit_compute: Compute, submission_id: str, inputs: RunFolder
) -> Iterator[AttendedPod]:
    """Yields a pod on the audit compute. If this process dies, the reconciler deletes the pod."""
    pod_id = f"prism-{submission_id[:12]}-playground-{secrets.token_hex(4)}"
    names, renewed = (PLAYGROUND_LEASE, f"pod/{pod_id}"), time.monotonic()

    def renew(_: str) -> None:
        nonlocal renewed
        if time.monotonic() - renewed > LEASE_S / 10:
            renewed = time.monotonic()
            with deployment.store.write() as tx:
                for name in names:
                    tx.leases.renew(name, pod_id, seconds=LEASE_S)

    with deployment.store.write() as tx:
        if not audit_compute_is_free(deployment.settings, tx):
            raise PrismError("the audit compute is at work on another job")
        for name in names:
            tx.leases.take(name, pod_id, seconds=LEASE_S)
    try:
        with attended_pod(deployment.settings, audit_compute, inputs, renew, pod_id=pod_id) as pod:
            yield pod
    finally:
        with deployment.store.write() as tx:
            for name in names:
                tx.leases.release(name, pod_id)
