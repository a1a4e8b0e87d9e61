"""Which scores wait for an audit, and in what order.

Taking turns on the audit compute, which audits, re-runs and the playground share.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness.protocol.layout import RunFolder
from prism_core.eligibility import is_eligible, is_payable
from prism_core.errors import PrismError
from prism_core.lifecycle import Status
from prism_core.outcome import Score
from prism_core.submission import Submission
from prism_resources.clock import now_ms
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_services.runs.driver import OwnPod

PAID_PLACES = {"wta": 1, "top3": 3, "sig": None}
"""Under `sig` any score may earn a share, for one axis if not for the whole."""
FIRST_BACKOFF_MS, LONGEST_BACKOFF_MS = 30_000, 3_600_000


def awaiting_audit(platform: Platform, tx: Transaction) -> list[Submission]:
    """Best first, each score that the audited ones alone do not keep from being paid."""
    epoch = tx.epochs.newest()
    if platform.settings.audit_compute is None or epoch is None:
        return []
    ranked = sorted(
        (-row.outcome.value, row.miner_hotkey, row.id, row)
        for row in tx.submissions.newest(statuses=[Status.TERMINATED])
        if isinstance(row.outcome, Score) and row.outcome.value > 0 and is_eligible(platform, row)
        # A hotkey that registered during this epoch is in the next one's metagraph.
        if row.miner_hotkey in epoch.metagraph.uids or row.epoch >= epoch.number
    )
    places = PAID_PLACES[platform.settings.emission_mode]
    paid: set[str] = set()
    waiting = []
    for *_, row in ranked:
        if len(paid) == places:
            break
        if is_payable(platform, row):
            paid.add(row.miner_hotkey)
        elif places is None or row.miner_hotkey not in paid:
            waiting.append(row)
    return waiting


def next_to_audit(platform: Platform, tx: Transaction) -> Submission | None:
    """One whose last audit broke sits out for a while, so that it holds up no other."""
    return next((row for row in awaiting_audit(platform, tx) if _backoff_is_over(tx, row.id)), None)


def changed_waits(platform: Platform, tx: Transaction) -> dict[str, str | None]:
    wanted = {row.id: _reason(tx, row.id) for row in awaiting_audit(platform, tx)}
    shown = tx.audits.waits()
    return {id: wanted.get(id) for id in {*wanted, *shown} if wanted.get(id) != shown.get(id)}


def show_waits(platform: Platform, tx: Transaction) -> None:
    """Call it when scores move. A score that shows a wait also keeps its rounds secret."""
    for id, reason in changed_waits(platform, tx).items():
        since_ms = (tx.submissions.get(id).waiting_since_ms or now_ms()) if reason else None
        tx.submissions.update(id, waiting_for=reason, waiting_since_ms=since_ms)


def _reason(tx: Transaction, submission_id: str) -> str:
    audits = tx.audits.of(submission_id)
    if not audits:
        return "its audit: no score is paid before it has passed one, and the best go first"
    if audits[-1].state == "faulted":
        return f"its audit, which broke and will be tried again: {audits[-1].result['error']}"
    return "its audit, which is under way"


def _backoff_is_over(tx: Transaction, submission_id: str) -> bool:
    ends = [each.ended_at_ms or 0 for each in tx.audits.of(submission_id)]
    backoff_ms = min(FIRST_BACKOFF_MS * 2 ** max(0, len(ends) - 1), LONGEST_BACKOFF_MS)
    return not ends or now_ms() >= ends[-1] + backoff_ms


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
