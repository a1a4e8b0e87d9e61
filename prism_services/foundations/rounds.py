"""Following the chain: each epoch's expected set, and the round that the epoch belongs to."""

import secrets

from prism_core.errors import OperatorFault
from prism_core.metagraph import Metagraph
from prism_core.rounds import Round
from prism_resources.platform import Platform


def observe_chain(platform: Platform) -> Metagraph:
    """Store the current epoch, reopen the slots of hotkeys that left, and turn the rounds."""
    number = platform.chain.epoch()
    with platform.store.read() as tx:
        known = tx.epochs.find(number)
    metagraph = known.metagraph if known else platform.chain.metagraph()
    with platform.store.write() as tx:
        before = tx.epochs.newest()
        if before is not None and before.number < metagraph.epoch:
            # Whoever registers such a hotkey again has paid for a new entry.
            for departed in before.metagraph.uids.keys() - metagraph.uids.keys():
                tx.slots.reopen(departed)
        tx.epochs.add(metagraph)
        last = next(iter(tx.rounds.newest(1)), None)
        if last is None or metagraph.epoch > last.last_epoch:
            tx.rounds.add(
                Round(
                    number=1 if last is None else last.number + 1,
                    first_epoch=metagraph.epoch,
                    last_epoch=metagraph.epoch + platform.settings.round_epochs - 1,
                    seed=secrets.token_bytes(32),
                )
            )
        tx.rounds.reveal_finished()
    return metagraph


def known_metagraph(platform: Platform) -> Metagraph:
    """The newest stored epoch, so that a request does not wait for the chain."""
    with platform.store.read() as tx:
        epoch = tx.epochs.newest()
    try:
        return observe_chain(platform) if epoch is None else epoch.metagraph
    except OperatorFault as fault:
        raise OperatorFault(str(fault), code="metagraph_unavailable") from fault


def current_round(platform: Platform) -> Round:
    """For showing. It can end at any moment, so a run is bound with `tx.rounds.current()`."""
    known_metagraph(platform)
    with platform.store.read() as tx:
        return tx.rounds.current()


def stored_metagraph(platform: Platform, number: int) -> Metagraph:
    with platform.store.read() as tx:
        epoch = tx.epochs.find(number)
    if epoch is None:
        raise OperatorFault(f"epoch {number} was not seen while it lasted, so it has no leaves")
    return epoch.metagraph
