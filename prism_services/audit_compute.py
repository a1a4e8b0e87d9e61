"""Taking turns on the audit compute, which audits, re-runs and the playground share."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness.protocol.layout import RunFolder
from prism_core.errors import PrismError
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_services.own_pod import OwnPod

IN_USE, LEASE_S = "audit-compute", 900
"""The lease is long enough for a checkpoint to be sent, as nothing renews it meanwhile."""


def audit_compute_is_free(tx: Transaction) -> bool:
    """It does one thing at a time: sharing it would spoil an audit's timings, or its memory."""
    return not (tx.audits.unfinished() or tx.reruns.unfinished() or tx.leases.is_held(IN_USE))


@contextmanager
def leased_pod(platform: Platform, inputs: RunFolder) -> Iterator[OwnPod]:
    """A pod on the audit compute. If this process dies, the lease lapses and the pod is swept."""
    compute, pod_id = platform.audit_compute, f"prism-playground-{secrets.token_hex(6)}"
    names, renewed = (IN_USE, f"pod/{pod_id}"), time.monotonic()

    def renew(_: str) -> None:
        nonlocal renewed
        if time.monotonic() - renewed > LEASE_S / 10:
            renewed = time.monotonic()
            with platform.store.write() as tx:
                for name in names:
                    tx.leases.renew(name, pod_id, seconds=LEASE_S)

    with platform.store.write() as tx:
        if not audit_compute_is_free(tx):
            raise PrismError("the audit compute is at work on an audit, a re-run or another prompt")
        for name in names:
            tx.leases.take(name, pod_id, seconds=LEASE_S)
    try:
        try:
            compute.provide(pod_id, inputs.root)
            yield OwnPod(compute, pod_id, inputs.root.parent, renew)
        finally:
            compute.release(pod_id)
    finally:
        with platform.store.write() as tx:
            for name in names:
                tx.leases.release(name, pod_id)
