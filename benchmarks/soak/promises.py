"""What must hold once the soak has settled. Each check yields a line for each breach."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.soak.miners import Miner
from prism_core.lifecycle import SlotState, Status
from prism_core.outcome import Score
from prism_resources.store import Transaction

ENDS = (Status.TERMINATED, Status.REJECTED)


def one_outcome_each(
    tx: Transaction, miners: Sequence[Miner], scores: Sequence[int]
) -> Iterator[str]:
    """It is its recording's score, or 0 for a liar and for the later miner of a piece of work."""
    rows = {row.id: row for row in tx.submissions.newest()}
    accepted = {id: miner for miner in miners for id in miner.accepted}
    for id in rows.keys() ^ accepted.keys():
        yield f"{id} was accepted and not stored, or stored and not accepted"
    for id in rows.keys() & accepted.keys():
        row, miner = rows[id], accepted[id]
        is_copy = any(
            rival.work == miner.work and rows[other].created_at_ms < row.created_at_ms
            for other, rival in accepted.items()
            if other in rows
        )
        score = 0 if miner.habit == "liar" else scores[miner.recording]
        due = (Status.REJECTED, 0) if is_copy else (Status.TERMINATED, score)
        ends = sum(event.stage in ENDS for event in tx.submissions.events(id))
        if (row.status, row.outcome, ends) != (due[0], Score(due[1]), 1):
            yield f"{id} is {row.status} with {row.outcome} after {ends} ends, and not {due}"
        if is_copy and tx.runs.of(id):
            yield f"{id} was rejected, and yet had a pod"


def one_slot_each(tx: Transaction, miners: Sequence[Miner]) -> Iterator[str]:
    for miner in miners:
        slot = tx.slots.get(miner.keypair.hotkey)
        is_spent = slot.state in (SlotState.REGISTERED, SlotState.REJECTED)
        if not is_spent or [slot.submission_id] != list(miner.accepted):
            yield f"{miner.keypair.hotkey} had {list(miner.accepted)} accepted, and holds {slot}"


def no_pod_left(tx: Transaction, *, live: Sequence[str], paid_for: Sequence[str]) -> Iterator[str]:
    """`paid_for` names each rent and each job that a provider ever took."""
    yield from (f"pod {name} still exists" for name in live)
    yield from (f"the run on {run.pod_id} was never released" for run in tx.runs.unreleased())
    yield from (f"{name} was paid for {n} times" for name, n in Counter(paid_for).items() if n > 1)


def one_leaf_each(
    tx: Transaction,
    posted: Mapping[tuple[int, str], dict],
    epochs: range,
    *,
    outage: range = range(0),
    refused: tuple[int, str] | None = None,
) -> Iterator[str]:
    """`posted` is what the gateway holds, having checked each signature.

    An epoch of the `outage` has all its leaves or none, and only the `refused` leaf may be missing.
    """
    for number in epochs:
        if (epoch := tx.epochs.find(number)) is None:
            yield f"epoch {number} was never seen"
            continue
        theirs = {hotkey: body for (its, hotkey), body in posted.items() if its == number}
        leaves = tx.epochs.leaves(number)
        if number in outage and not leaves and not theirs:
            continue
        taken = [leaf for leaf in leaves if (number, leaf.hotkey) != refused]
        is_whole = sorted(leaf.hotkey for leaf in leaves) == sorted(epoch.metagraph.uids)
        if not is_whole or sorted(theirs) != sorted(leaf.hotkey for leaf in taken):
            counts = f"{len(leaves)} leaves, {len(theirs)} at the gateway"
            yield f"epoch {number} has {len(epoch.metagraph.uids)} hotkeys, {counts}"
        elif any(theirs[leaf.hotkey] != leaf.gateway_body() for leaf in taken):
            yield f"epoch {number} has other leaves at the gateway than in the store"
        if sum(isinstance(leaf.outcome, Score) and leaf.outcome.value > 0 for leaf in leaves) > 1:
            yield f"epoch {number} pays more than one winner"


def the_best_is_paid(tx: Transaction, number: int) -> Iterator[str]:
    scores = [(row.outcome, row.miner_hotkey) for row in tx.submissions.newest()]
    best, hotkey = min((-each.value, key) for each, key in scores if isinstance(each, Score))
    if not any(row.miner_hotkey == hotkey and row.is_verified for row in tx.submissions.newest()):
        yield f"the claim of {hotkey} was never verified"
    if (hotkey, Score(-best)) not in [
        (leaf.hotkey, leaf.outcome) for leaf in tx.epochs.leaves(number)
    ]:
        yield f"epoch {number} does not pay {hotkey} its {-best}"


def no_liar_is_paid(posts: Sequence[dict], miners: Sequence[Miner]) -> Iterator[str]:
    """`posts` is every leaf that was ever sent, even if a later one replaced it."""
    liars = {miner.keypair.hotkey for miner in miners if miner.habit == "liar"}
    for post in posts:
        value = post["score_or_absence"].get("score", {}).get("value")
        if value and post["miner_hotkey"] in liars:
            yield f"epoch {post['epoch']} paid the false claim of {post['miner_hotkey']}"


def the_failed_sent_again(miners: Sequence[Miner]) -> Iterator[str]:
    for miner in miners:
        if miner.habit in ("wrong key", "unlucky") and not miner.resends:
            yield f"the entry of {miner.keypair.hotkey} ({miner.habit}) never failed"
