"""Who leads, how surely, and who is paid."""

from dataclasses import dataclass

from prism_core.metagraph import BURN_UID
from prism_core.outcome import Score
from prism_core.scoring.final import ScoringMode
from prism_core.submission import Submission
from prism_core.weights import Seal
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_resources.store.epochs import Epoch
from prism_resources.store.ranking import Ranking
from prism_services.field import is_eligible, is_ours, is_payable, our_contest
from prism_services.intervals import Interval, benchmarks_interval, composite_interval


@dataclass(frozen=True, kw_only=True)
class Entry:
    submission: Submission
    score: int
    mode: ScoringMode
    interval: Interval | None
    barred: str | None
    """Why this score cannot be paid now, however good it is."""


@dataclass(frozen=True)
class Payout:
    """How a seal divides an epoch's emission."""

    epoch: Epoch
    shares: dict[str, float]
    """By hotkey, the largest first."""
    burn: float


def ranked(platform: Platform, tx: Transaction, *, limit: int, offset: int) -> list[Entry]:
    """The best of this deployment's competition. Only their own metrics are read."""
    best = Ranking(tx.connection).best(*our_contest(platform), limit, offset)
    return [entry for row in best if (entry := entry_of(platform, tx, row))]


def entry_of(platform: Platform, tx: Transaction, submission: Submission) -> Entry | None:
    """None if it has no score."""
    if not isinstance(submission.outcome, Score):
        return None
    score, mode = submission.outcome.value, tx.scores.scales(submission.id)[submission.id].mode
    return Entry(
        submission=submission,
        score=score,
        mode=mode,
        interval=_interval(tx, submission.id, mode) if score else None,
        barred=_barred(platform, submission) if score else None,
    )


def payout_of(epoch: Epoch, seal: Seal) -> Payout:
    hotkeys = {each.uid: each.hotkey for each in epoch.metagraph.participants}
    largest_first = sorted(seal.weights.items(), key=lambda weight: -weight[1])
    shares = {hotkeys[uid]: share for uid, share in largest_first if uid != BURN_UID}
    return Payout(epoch, shares, seal.weights.get(BURN_UID, 0.0))


def latest_payout(tx: Transaction) -> Payout | None:
    """What validators are served. None before the first seal, when everything burns."""
    epoch = tx.epochs.newest_delivered()
    return payout_of(epoch, epoch.seal) if epoch and epoch.seal else None


def _interval(tx: Transaction, submission_id: str, mode: ScoringMode) -> Interval | None:
    """`shadow` has none: only the total of the held-out loss is stored."""
    if mode == "composite":
        return composite_interval(tx.scores.composite(submission_id) or {})
    run = tx.runs.latest(submission_id) if mode == "benchmarks" else None
    metrics = tx.runs.metrics(run.id) if run else None
    return benchmarks_interval(metrics) if metrics else None


def _barred(platform: Platform, submission: Submission) -> str | None:
    if is_payable(platform, submission):
        return None
    if is_eligible(platform, submission):
        return "it has not passed an audit"
    if not is_ours(platform, submission):
        return "it was entered in another competition"
    return "it trained around the meter"
