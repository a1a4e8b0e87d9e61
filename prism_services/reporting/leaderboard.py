"""Gathers what the public pages show of scores: their ranks, intervals, groups and payouts."""

import dataclasses
import functools
import json
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eval_packs import Metric
from eval_packs.grading.run_metrics import RunMetrics
from prism_core.metagraph import BURN_UID
from prism_core.outcome import Score, value_of
from prism_core.scoring.anchors import SCORED_GROUPS, AnchorSet
from prism_core.scoring.composite import Composite, GroupScore, composite
from prism_core.scoring.final import ScoringMode
from prism_core.submission import Submission
from prism_core.weights import Seal
from prism_resources.settings import Settings
from prism_resources.store import Transaction
from prism_resources.store.browsing import Browsing
from prism_resources.store.epochs import Epoch
from prism_services.foundations.rules import anchor_entry, version_in_use
from prism_services.reporting.intervals import (
    Interval,
    benchmarks_interval,
    composite_interval,
    metric_interval,
)


@dataclass(frozen=True, kw_only=True)
class RankedScore:
    submission: Submission
    score: int
    mode: ScoringMode
    interval: Interval | None
    barred: str | None
    """Why this score cannot be paid now, however good it is."""
    outranked_by: Submission | None = None
    """The entry above it with the lowest sealed loss, among those whose score is lower."""


@dataclass(frozen=True)
class Payout:
    """How a seal divides an epoch's emission."""

    epoch: Epoch
    shares: dict[str, float]
    """By hotkey, the largest first."""
    burn: float


def standings(settings: Settings, tx: Transaction) -> list[Submission]:
    """Returns the scores above zero in the order of pay, and then those that cannot be paid."""
    rules, epoch = settings.pay_rules, tx.epochs.newest()
    scored, uids = tx.submissions.scored(*rules.contest), epoch.metagraph.uids if epoch else {}
    paid = rules.payable_in_order(row for row in scored if row.miner_hotkey in uids)
    placed = {row.id for row in paid}
    return [*paid, *rules.best_first([row for row in scored if row.id not in placed])]


class Best(NamedTuple):
    """A verified entry whose sealed loss was the lowest so far when it was measured."""

    at_ms: int
    loss: float
    submission: Submission


@dataclass(frozen=True)
class Field:
    """All the scores above zero, in the order of `standings`."""

    order: list[Submission]
    ranks: dict[str, int]
    """From 1, by the id of each submission that can be paid."""
    bests: list[Best]
    """Oldest first. The losses are all on the sealed text that is now in use."""

    def rival_of(self, submission: Submission) -> Submission | None:
        """Returns the leader or, for the leader itself, the runner-up."""
        first_two = self.order[: min(2, len(self.ranks))]
        return next((row for row in first_two if row.id != submission.id), None)


def field_of(settings: Settings, tx: Transaction) -> Field:
    order, epoch = standings(settings, tx), tx.epochs.newest()
    uids, rules = epoch.metagraph.uids if epoch else {}, settings.pay_rules
    payable = [row for row in order if rules.is_payable(row)]
    present = (row for row in payable if row.miner_hotkey in uids)
    since = Browsing(tx.connection).first_sealed_at_ms()
    bests: list[Best] = []
    for row in sorted(payable, key=lambda row: (since[row.id], row.created_at_ms)):
        if row.sealed_loss is not None and (not bests or row.sealed_loss < bests[-1].loss):
            bests.append(Best(since[row.id], row.sealed_loss, row))
    return Field(order, {row.id: rank for rank, row in enumerate(present, 1)}, bests)


class KeptStandings:
    """Orders the field again only after a new score or epoch, as that reads every score."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._kept: tuple[object, Field] = None, Field([], {}, [])
        self._ordering = threading.Lock()

    def of(self, tx: Transaction) -> Field:
        version = tx.scores.latest_id(), tx.epochs.numbers(1, 0)
        with self._ordering:  # requests that arrive together share one ordering
            if self._kept[0] != version:
                self._kept = version, field_of(self._settings, tx)
            return self._kept[1]


def ranked(
    settings: Settings, tx: Transaction, order: Sequence[Submission], *, limit: int, offset: int
) -> list[RankedScore]:
    """Returns a page of the leaderboard, from its `standings`."""
    page = []
    for place, row in enumerate(order[offset : offset + limit], offset):
        entry = entry_of(settings, tx, tx.submissions.get(row.id))  # with what it waits for now
        assert entry is not None
        lower = [each for each in order[:place] if (value_of(each.outcome) or 0) < entry.score]
        ahead = min(lower, key=lambda each: each.sealed_loss or math.inf, default=None)
        page.append(dataclasses.replace(entry, outranked_by=None if entry.barred else ahead))
    return page


def entry_of(settings: Settings, tx: Transaction, submission: Submission) -> RankedScore | None:
    """Returns a submission's line of the leaderboard, or None if it has no score."""
    if not isinstance(submission.outcome, Score):
        return None
    score, mode = submission.outcome.value, tx.scores.scales(submission.id)[submission.id].mode
    return RankedScore(
        submission=submission,
        score=score,
        mode=mode,
        interval=_interval(tx, submission.id, mode) if score else None,
        barred=_why_barred(settings, tx, submission) if score else None,
    )


def _why_barred(settings: Settings, tx: Transaction, submission: Submission) -> str | None:
    is_registered = (
        epoch := tx.epochs.newest()
    ) and submission.miner_hotkey in epoch.metagraph.uids
    absence = None if is_registered else "its hotkey is not on the subnet in this epoch"
    return settings.pay_rules.why_unpayable(submission) or absence


def payout_of(epoch: Epoch, seal: Seal) -> Payout:
    hotkeys = {each.uid: each.hotkey for each in epoch.metagraph.participants}
    largest_first = sorted(seal.weights.items(), key=lambda weight: -weight[1])
    shares = {hotkeys[uid]: share for uid, share in largest_first if uid != BURN_UID}
    return Payout(epoch, shares, seal.weights.get(BURN_UID, 0.0))


def latest_payout(tx: Transaction) -> Payout | None:
    """Returns what validators are served. It is None before the first seal, when all burns."""
    epoch = tx.epochs.newest_delivered()
    return payout_of(epoch, epoch.seal) if epoch and epoch.seal else None


def _interval(tx: Transaction, submission_id: str, mode: ScoringMode) -> Interval | None:
    """Returns None for a score that is made from a loss, of which only the total is public."""
    if mode == "composite":
        return composite_interval(tx.scores.composite(submission_id) or {})
    run = tx.runs.latest(submission_id) if mode == "benchmarks" else None
    metrics = tx.runs.metrics(run.id) if run else None
    return benchmarks_interval(metrics) if metrics else None


class Reading(NamedTuple):
    key: str
    metric: Metric
    interval: Interval | None
    chance: float | None


class Group(NamedTuple):
    name: str
    score: GroupScore | None
    """None if the exam left the group out."""
    readings: list[Reading]


@dataclass(frozen=True, kw_only=True)
class GroupScores:
    groups: list[Group]
    anchor_version: int
    is_placeholder: bool
    paid: Composite | None
    """The stored composite, if the score was made from it. Otherwise these are only for show."""


def group_scores(
    settings: Settings, tx: Transaction, submission_id: str, metrics: RunMetrics
) -> GroupScores:
    battery, stored = metrics.battery, tx.scores.composite(submission_id)
    paid = Composite.model_validate(stored) if stored else None
    version = paid.anchor_version if paid else version_in_use(settings, tx)
    anchors = anchor_entry(tx, version)
    shown = paid or _ungated(battery.model_dump_json(), anchors.content, submission_id)
    scores = {each.group: each for each in shown.groups} if shown else {}
    groups = []
    for name in SCORED_GROUPS:
        readings = [
            Reading(key, metric, metric_interval(metric), battery.chance.get(key))
            for key, metric in battery.metrics.items()
            if key.removeprefix("org.").startswith(f"{name}.")
        ]
        groups.append(Group(name, scores.get(name) if readings else None, readings))
    return GroupScores(
        groups=groups, anchor_version=version, is_placeholder=anchors.is_placeholder, paid=paid
    )


@functools.lru_cache(maxsize=64)
def _ungated(battery: str, anchor_file: bytes, submission_id: str) -> Composite | None:
    """Returns the composite with no gate to stop its bootstrap. That is slow, so it is cached."""
    anchors = AnchorSet.parse(anchor_file)
    gates = anchors.gates.model_copy(update={"g8_min": 0, "min_params": 0, "max_flops": None})
    lenient = anchors.model_copy(update={"gates": gates})
    return composite({"battery": json.loads(battery)}, lenient, submission_id)
