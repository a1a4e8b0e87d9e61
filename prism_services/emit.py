"""One signed leaf for every expected hotkey of an epoch.

A set is stored before it is delivered and does not change until it has landed, so a crash
replays the same set. An epoch is closed for good once a later one has leaves.
"""

from prism_core.emission.collapse import epoch_outcomes
from prism_core.emission.credit import ScoreRow
from prism_core.leaves import Leaf, sign_leaf
from prism_core.submission import Submission
from prism_core.weights import seal
from prism_resources.platform import Platform
from prism_resources.store.epochs import Epoch


def due_epoch(platform: Platform) -> Epoch | None:
    """The epoch that needs the emitter: an undelivered one first, then the newest."""
    with platform.store.read() as tx:
        last, newest = tx.epochs.newest_with_leaves(), tx.epochs.newest()
        if last is not None and last.awaits_delivery:
            return last
        if newest and (newest.revision == 0 or tx.scores.unassigned(newest.metagraph.uids)):
            return newest
    return None


def compose_leaves(platform: Platform, number: int) -> list[Leaf]:
    """Take the outbox into an open epoch, and sign each leaf that this changes."""
    keypair = platform.signing_key
    with platform.store.write() as tx:
        epoch, last = tx.epochs.find(number), tx.epochs.newest_with_leaves()
        if epoch is None or (last is not None and (last.number > number or last.awaits_delivery)):
            return tx.epochs.leaves(number)
        expected = epoch.metagraph.uids
        tx.scores.assign(tx.scores.unassigned(expected), number)
        rows = [_score_row(platform, each) for each in tx.scores.competing(number)]
        signed = {leaf.hotkey: leaf.outcome for leaf in tx.epochs.leaves(number)}
        changed = [
            sign_leaf(keypair, hotkey, number, outcome)
            for hotkey, outcome in epoch_outcomes(rows, expected).items()
            if signed.get(hotkey) != outcome
        ]
        if changed or epoch.revision == 0:
            tx.epochs.revise(epoch, changed)
        return tx.epochs.leaves(number)


def deliver_leaves(platform: Platform, number: int) -> Epoch | None:
    """Seal an epoch's stored set. Returns the epoch if it has ever been sealed."""
    with platform.store.write() as tx:
        epoch = tx.epochs.find(number)
        if epoch is not None and epoch.awaits_delivery:
            tx.epochs.mark_delivered(epoch, seal(tx.epochs.leaves(number), epoch.metagraph.uids))
            epoch = tx.epochs.find(number)
    return epoch if epoch and epoch.seal else None


def _score_row(platform: Platform, submission: Submission) -> ScoreRow:
    assert submission.outcome is not None
    ours = (platform.settings.profile, platform.recipe.competition_id)
    eligible = (submission.profile, submission.competition_id) == ours
    attested = submission.labels is not None and submission.labels.attested
    eligible &= attested or platform.settings.pay_unattested
    return ScoreRow(submission.miner_hotkey, submission.outcome, weight_eligible=eligible)
