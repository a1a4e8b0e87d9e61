"""Finds what no step knows of any more: pods whose run is over, and keys that nobody needs."""

import logging
from collections.abc import Callable
from functools import partial

from prism_resources.compute import Compute
from prism_resources.platform import Platform
from prism_services.audit.verification import pods_in_use
from prism_services.runs.concurrency import run_concurrently
from prism_services.runs.pods import tend_key

log = logging.getLogger(__name__)


def reconcile(platform: Platform, *, wait_s: float = 20) -> None:
    """A pod of an unfinished run is left alone: the watcher finds it by name, and adopts it."""
    chores: list[Callable[[], None]] = [
        lambda: _delete_strays(platform, platform.compute, is_shared=False),
        lambda: _delete_strays(platform, platform.audit_compute, is_shared=False),
    ]
    if platform.settings.allow_operator_lium:
        chores.append(partial(_operator_account, platform))
    chores += [partial(_miner_account, platform, each) for each in platform.vault.ids()]
    run_concurrently(chores, wait_s=wait_s)


def _operator_account(platform: Platform) -> None:
    assert platform.operator_payer is not None
    _delete_strays(platform, platform.rented_compute(platform.operator_payer), is_shared=True)


def _miner_account(platform: Platform, submission_id: str) -> None:
    payer = platform.vault.get(submission_id)
    with platform.store.read() as tx:
        has_rented = tx.runs.latest(submission_id) is not None
    tend_key(platform, submission_id)
    if payer is not None and has_rented:
        _delete_strays(platform, platform.rented_compute(payer), is_shared=True)


def _delete_strays(platform: Platform, compute: Compute, *, is_shared: bool) -> None:
    """An account may hold another deployment's pods too. Ours are named after our submissions."""
    listed = compute.pods()  # before the store is read, as a run is stored before its pod exists
    with platform.store.read() as tx:
        in_use = {run.pod_id for run in tx.runs.unreleased()} | pods_in_use(tx)
        strays = [
            pod_id
            for pod_id in listed
            if pod_id not in in_use and not tx.leases.is_held(f"pod/{pod_id}")
            if not is_shared or tx.submissions.has_pod_name(pod_id)
        ]
    for pod_id in strays:
        log.warning("deleting pod %s on %s: no run needs it", pod_id, compute.name)
        compute.release(pod_id)
