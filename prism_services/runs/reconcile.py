"""Deletes pods whose run is over, and payers' keys that nobody needs any more."""

import logging
from collections.abc import Callable
from functools import partial

from prism_core.payer import RENTED
from prism_resources.compute import Compute
from prism_resources.compute.backends import Backends
from prism_resources.deployment import Deployment
from prism_resources.store import Store, Transaction
from prism_resources.store.audits import Audit
from prism_services.runs.concurrency import run_concurrently
from prism_services.runs.pods import tend_key

log = logging.getLogger(__name__)


def reconcile(
    deployment: Deployment, backends: Backends, audit_compute: Compute, *, wait_s: float = 240
) -> None:
    """Goes through every backend and account. The pod of an unfinished run is left alone."""
    chores: list[Callable[[], None]] = [
        lambda: _delete_strays(deployment.store, backends.own, is_shared=False),
        lambda: _delete_strays(
            deployment.store, audit_compute, is_shared=audit_compute.name in RENTED
        ),
    ]
    if deployment.settings.allow_operator_lium:
        chores.append(partial(_operator_account, deployment.store, backends))
    for submission_id in deployment.vault.ids():
        chores.append(partial(_miner_account, deployment, backends, submission_id))
    run_concurrently(chores, wait_s=wait_s)


def _operator_account(store: Store, backends: Backends) -> None:
    assert backends.operator_payer is not None
    _delete_strays(store, backends.rented(backends.operator_payer), is_shared=True)


def _miner_account(deployment: Deployment, backends: Backends, submission_id: str) -> None:
    payer = deployment.vault.get(submission_id)
    with deployment.store.read() as tx:
        has_rented = tx.runs.latest(submission_id) is not None
    tend_key(deployment, submission_id)
    if payer is not None and has_rented:
        _delete_strays(deployment.store, backends.rented(payer), is_shared=True)


def _delete_strays(store: Store, compute: Compute, *, is_shared: bool) -> None:
    """Deletes unneeded pods. In a shared account, only those named after our submissions."""
    listed = compute.pods()  # before the store is read, as a run is stored before its pod exists
    with store.read() as tx:
        in_use = {run.pod_id for run in tx.runs.unreleased()} | audit_pods_in_use(tx)
        strays = [
            pod_id
            for pod_id in listed
            if pod_id not in in_use and not tx.leases.is_held(f"pod/{pod_id}")
            if not is_shared or tx.submissions.has_pod_name(pod_id)
        ]
    for pod_id in strays:
        log.warning("deleting pod %s on %s: no run needs it", pod_id, compute.name)
        compute.release(pod_id)


def audit_pods_in_use(tx: Transaction) -> set[str]:
    """Returns the pods that the audit compute's present job still needs."""
    if (job := tx.audit_job()) is None:
        return set()
    verification = tx.runs.of_audit(job.id) if isinstance(job, Audit) else None
    return {job.pod_id, *([verification.pod_id] if verification else ())}
