"""Signs one leaf for every expected hotkey of an epoch, and delivers the set to the gateway.

A set is stored before it is delivered and does not change until the gateway has judged each leaf,
so a crash replays the same set. An epoch is closed for good once a later epoch has leaves.
"""

import contextlib
import functools
import logging
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prism_core.emission import Emission, emit_epoch
from prism_core.emission.credit import leaf_value
from prism_core.errors import OperatorFault
from prism_core.leaves import Leaf, sign_leaf
from prism_core.outcome import Outcome
from prism_core.weights import seal
from prism_resources.deployment import Deployment
from prism_resources.gateway import Gateway, LeafRefused
from prism_resources.settings import Settings
from prism_resources.store import Store, Transaction
from prism_resources.store.epochs import Epoch
from prism_services.emission.contenders import contenders_of
from prism_services.emission.record import Inputs, Recorded, Recorder
from prism_services.foundations.rules import check_rules

LEASE = "emitter"
DRAFTS = 3
"""How many drafts may be overtaken before the leaves are composed inside the write lock."""
BUSY_TABLES = {"submissions", "runs"}
"""Every step and poll of a run writes these, so the columns that matter are compared instead."""
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Draft:
    """An epoch's next revision, as one snapshot of the store gives it."""

    epoch: Epoch
    score_ids: list[int]
    """The scores that it takes from the outbox."""
    inputs: Inputs
    emission: Emission
    signed: dict[str, Leaf]
    """The leaves that the epoch has so far."""
    changed: list[Leaf]

    @property
    def is_revision(self) -> bool:
        return bool(self.changed) or self.epoch.revision == 0


def due_epoch(store: Store) -> Epoch | None:
    """Returns the epoch that needs the emitter: an undelivered epoch first, then the newest."""
    with store.read() as tx:
        return tx.stamps.remembered("due epoch", lambda: _due_epoch(tx))


def _due_epoch(tx: Transaction) -> Epoch | None:
    last, newest = tx.epochs.newest_with_leaves(), tx.epochs.newest()
    if last is not None and last.must_land_first:
        return last
    if newest and (newest.revision == 0 or tx.scores.unassigned(newest.metagraph.uids)):
        return newest
    return last if last is not None and last.awaits_delivery else None


def compose_leaves(
    deployment: Deployment, number: int, *, warn: Callable[[str], None] = log.warning
) -> list[Leaf]:
    """Take the outbox into an open epoch, and sign each leaf that this changes.

    The leaves and their record are computed and signed outside the write lock. They are stored only
    if nothing that they came from has been written meanwhile, and are otherwise computed again. So
    it needs no lease: a second emitter finds the work done.
    """
    store, keypair = deployment.store, deployment.signing_key
    sign = functools.cache(lambda hotkey, outcome: sign_leaf(keypair, hotkey, number, outcome))
    recorder = Recorder(deployment)
    for _ in range(DRAFTS):
        with store.read() as tx:
            with tx.stamps.reading() as seen:
                draft = _draft(deployment, tx, number, sign)
            if draft is None:
                return tx.epochs.leaves(number)
            recorded = _record(recorder, tx, draft)
            entrants = {table: tx.scores.entrants(table) for table in BUSY_TABLES & seen.keys()}
        with store.write() as tx:
            written = tx.stamps.written_since(seen)
            if all(t in entrants and tx.scores.entrants(t) == entrants[t] for t in written):
                leaves = _store(tx, draft, recorded)
                break
    else:  # a store that never rests must not keep an epoch from being paid
        with store.write() as tx:
            if (draft := _draft(deployment, tx, number, sign)) is None:
                return tx.epochs.leaves(number)
            leaves = _store(tx, draft, _record(recorder, tx, draft))
    for warning in draft.emission.warnings:
        warn(warning)
    return leaves


def _draft(
    deployment: Deployment, tx: Transaction, number: int, sign: Callable[[str, Outcome], Leaf]
) -> Draft | None:
    """Returns None if the epoch is unknown or closed, or must wait for a delivery."""
    epoch, last = tx.epochs.find(number), tx.epochs.newest_with_leaves()
    if epoch is None or (last is not None and (last.number > number or last.must_land_first)):
        return None
    check_rules(deployment, tx)
    inputs = _inputs(deployment.settings, tx, epoch)
    emission = _emission(deployment.settings, epoch, inputs)
    signed = {leaf.hotkey: leaf for leaf in tx.epochs.leaves(number)}
    changed = [
        sign(hotkey, outcome)
        for hotkey, outcome in emission.outcomes.items()
        if hotkey not in signed or signed[hotkey].outcome != outcome
    ]
    score_ids = tx.scores.unassigned(epoch.metagraph.uids)
    return Draft(
        epoch=epoch,
        score_ids=score_ids,
        inputs=inputs,
        emission=emission,
        signed=signed,
        changed=changed,
    )


def _record(recorder: Recorder, tx: Transaction, draft: Draft) -> Recorded | None:
    """Returns None if neither a leaf nor the standing changes, so that the old record stands."""
    epoch = draft.epoch
    if not draft.is_revision and draft.emission.standing == epoch.standing:
        return None
    leaves = [*(draft.signed | {leaf.hotkey: leaf for leaf in draft.changed}).values()]
    revision = epoch.revision + draft.is_revision
    return recorder.record(tx, epoch, revision, draft.inputs, draft.emission, leaves)


def _store(tx: Transaction, draft: Draft, recorded: Recorded | None) -> list[Leaf]:
    epoch = draft.epoch
    tx.scores.assign(draft.score_ids, epoch.number)
    if draft.is_revision:
        tx.epochs.revise(epoch, draft.changed)
    if recorded is not None:
        replaced = [draft.signed[new.hotkey] for new in draft.changed if new.hotkey in draft.signed]
        tx.records.save(recorded.packed, replaced)
        tx.records.mark_paid(recorded.paid_runs)
    tx.epochs.set_standing(epoch.number, draft.emission.standing)
    return tx.epochs.leaves(epoch.number)


def deliver_leaves(deployment: Deployment, gateway: Gateway | None, number: int) -> Epoch | None:
    """Post an epoch's stored set, then seal it. Returns the epoch if it has ever been sealed.

    Raises OperatorFault if the gateway fails or another emitter is at work.
    """
    with _emitter_lease(deployment) as hold:
        with deployment.store.read() as tx:
            epoch = tx.epochs.find(number)
            if epoch is None or not epoch.awaits_delivery:
                return epoch if epoch and epoch.seal else None
            unsent = tx.epochs.leaves(number, after_revision=epoch.delivered_revision)
        refusals = []
        if gateway is not None:
            # A set is not atomic. With the unpaid first, a seal midway never sees two winners.
            for leaf in sorted(unsent, key=lambda leaf: leaf_value(leaf.outcome) > 0):
                with deployment.store.write() as tx:
                    hold(tx)
                try:
                    gateway.post(leaf)
                except LeafRefused as refusal:
                    refusals.append(refusal)
        with deployment.store.write() as tx:
            hold(tx)
            if refusals:
                tx.epochs.mark_refused(epoch)
            else:
                leaves = tx.epochs.leaves(number)
                tx.epochs.mark_delivered(epoch, seal(leaves, epoch.metagraph.uids))
            ended = tx.epochs.find(number)
    if refusals:
        raise OperatorFault(f"{len(refusals)} of {len(unsent)} leaves were refused; {refusals[0]}")
    deployment.duties.done("seal")
    return ended


def _inputs(settings: Settings, tx: Transaction, epoch: Epoch) -> Inputs:
    uids = epoch.metagraph.uids
    rows = contenders_of(settings, tx, epoch.number, taking=uids)
    return Inputs(
        rows=[row for row in rows if row.hotkey in uids],
        arch_owners=tx.architectures.owners(),
        before=tx.epochs.newest_with_leaves(before=epoch.number),
    )


def _emission(settings: Settings, epoch: Epoch, inputs: Inputs) -> Emission:
    return emit_epoch(
        inputs.rows,
        epoch.metagraph.uids,
        mode=settings.emission_mode,
        margin=settings.loss_margin,
        owner_bps=settings.owner_arch_credit_bps,
        arch_owners=inputs.arch_owners,
        previous=inputs.before.standing if inputs.before else None,
        now_ms=epoch.observed_at_ms,
    )


@contextlib.contextmanager
def _emitter_lease(deployment: Deployment) -> Iterator[Callable[[Transaction], None]]:
    """Yields a call that renews the lease, and raises if it has been lost."""
    holder, seconds = secrets.token_hex(8), deployment.settings.emitter_lease_s

    def hold(tx: Transaction) -> None:
        if not tx.leases.renew(LEASE, holder, seconds=seconds):
            raise OperatorFault("this emitter was silent for so long that another has taken over")

    with deployment.store.write() as tx:
        if not tx.leases.take(LEASE, holder, seconds=seconds):
            message = f"another emitter holds the lease, for up to {seconds:g} s if it died"
            raise OperatorFault(message)
    try:
        yield hold
    finally:
        with deployment.store.write() as tx:
            tx.leases.release(LEASE, holder)
