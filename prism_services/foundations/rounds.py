"""Follows the chain's epochs, and opens and reveals rounds.

A round is some epochs that share one secret seed, which draws their exams. Its hash is public from
the start. The seed is revealed once no run or audit can profit from knowing it.
"""

import secrets

from prism_core.errors import OperatorFault
from prism_core.lifecycle import Status
from prism_core.metagraph import Metagraph
from prism_core.rounds import Round
from prism_core.submission import Submission
from prism_resources.chain import Chain
from prism_resources.deployment import Deployment
from prism_resources.settings import Settings
from prism_resources.store import Store, Transaction


def observe_chain(deployment: Deployment, chain: Chain) -> Metagraph:
    """Stores the current epoch, reopens the slots of hotkeys that left, and turns the rounds."""
    number = chain.epoch()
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
            tx.rounds.add(
                Round(
                    number=1 if last is None else last.number + 1,
                    first_epoch=metagraph.epoch,
                    last_epoch=metagraph.epoch + deployment.settings.round_epochs - 1,
                    seed=secrets.token_bytes(32),
                )
            )
        for finished in rounds_to_reveal(deployment.settings, tx):
            tx.rounds.reveal(finished)
    return metagraph


def rounds_to_reveal(settings: Settings, tx: Transaction) -> list[int]:
    """Returns the rounds whose seeds can no longer help any run, and are still secret."""
    if not tx.rounds.has_closed_secret_round():
        return []
    return tx.rounds.finished([row.id for row in awaiting_audit(settings, tx)])


def awaiting_audit(settings: Settings, tx: Transaction) -> list[Submission]:
    """Returns the scores that wait for an audit, highest first. Their rounds stay secret."""
    rules, epoch = settings.pay_rules, tx.epochs.newest()
    if not rules.requires_audit or epoch is None:
        return []
    scored = tx.submissions.newest(statuses=[Status.TERMINATED])
    return rules.awaiting_audit(scored, epoch.metagraph)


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
