"""Follows the chain's epochs, and opens and reveals rounds.

A round is some epochs that share one secret seed, which draws their exams. Its hash is public from
the start. The seed is revealed once no run can profit from knowing it.
"""

import secrets

from prism_core.errors import OperatorFault
from prism_core.metagraph import Metagraph
from prism_core.rounds import Round
from prism_resources.chain import Chain
from prism_resources.deployment import Deployment
from prism_resources.settings import Settings
from prism_resources.store import Store, Transaction


def observe_chain(deployment: Deployment, chain: Chain) -> Metagraph:
    """Stores the current epoch, reopens the slots of hotkeys that left, and turns the rounds."""
    number = current_epoch(deployment.store, chain)
    with deployment.store.read() as tx:
        known = tx.epochs.find(number)
    metagraph = known.metagraph if known else chain.metagraph()
    with deployment.store.write() as tx:
        before = tx.epochs.newest()
        if before is not None and before.number < metagraph.epoch:
            # Whoever registers such a hotkey again has paid for a new entry.
            for departed in before.metagraph.uids.keys() - metagraph.uids.keys():
                tx.slots.reopen(departed)
        tx.epochs.add(metagraph)
        last = next(iter(tx.rounds.newest(1)), None)
        if last is None or metagraph.epoch > last.last_epoch:
            open_round(deployment.settings, tx, metagraph.epoch)
        for finished in rounds_to_reveal(tx):
            tx.rounds.reveal(finished)
    return metagraph


def current_epoch(store: Store, chain: Chain) -> int:
    """Reads the chain's epoch. Raises OperatorFault if it is behind the store's newest.

    Leaves of an earlier epoch are never signed, so all pay would otherwise stop in silence.
    """
    with store.read() as tx:
        newest = max(tx.epochs.numbers(1, 0), default=0)
    if (number := chain.epoch()) < newest:
        raise OperatorFault(
            f"the chain is at epoch {number}, and the store has seen epoch {newest}. If this node "
            "lags, wait or use another. If it is another chain, run `prism switch`"
        )
    return number


def polled_epoch(deployment: Deployment, chain: Chain) -> int | None:
    """Reads the chain's epoch if it is time to, and otherwise returns None.

    Public nodes shut out a client that asks often. After a failure the pause is as long as the
    chain has been away, up to ten times the usual one.
    """
    duties, settings = deployment.duties, deployment.settings
    poll_s = settings.chain_poll_s if settings.chain_endpoint else 0
    since_try_s, since_success_s = duties.age_s("chain.tried"), duties.age_s("chain")
    if since_try_s is not None:
        away_s = 0 if since_success_s is None else since_success_s - since_try_s
        if since_try_s < min(max(poll_s, away_s), 10 * poll_s):
            return None
    duties.done("chain.tried")
    number = current_epoch(deployment.store, chain)
    duties.done("chain")
    return number


def open_round(settings: Settings, tx: Transaction, first_epoch: int) -> None:
    number = 1 + max((round.number for round in tx.rounds.newest(1)), default=0)
    epochs = {"first_epoch": first_epoch, "last_epoch": first_epoch + settings.round_epochs - 1}
    tx.rounds.add(Round(number=number, **epochs, seed=secrets.token_bytes(32)))


def rounds_to_reveal(tx: Transaction) -> list[int]:
    """Returns the rounds whose seeds can no longer help any run, and are still secret."""
    return tx.rounds.finished() if tx.rounds.has_closed_secret_round() else []


def known_metagraph(deployment: Deployment, chain: Chain) -> Metagraph:
    """Returns the newest stored epoch's metagraph, and reads the chain only if none is stored."""
    with deployment.store.read() as tx:
        epoch = tx.epochs.newest()
    try:
        return observe_chain(deployment, chain) if epoch is None else epoch.metagraph
    except OperatorFault as fault:
        raise OperatorFault(str(fault), code="metagraph_unavailable") from fault


def current_round(store: Store) -> Round:
    """Returns the open round. It can end at any time, so bind a run with `tx.rounds.current()`."""
    with store.read() as tx:
        return tx.rounds.current()
