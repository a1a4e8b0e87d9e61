"""Gathers what the public pages show of scores: their ranks, intervals, groups and payouts."""

import functools
import json
from dataclasses import dataclass
from typing import NamedTuple

from eval_packs import Metric
from eval_packs.grading.run_metrics import RunMetrics
from prism_core.metagraph import BURN_UID
from prism_core.outcome import Score
from prism_core.scoring.anchors import SCORED_GROUPS, AnchorSet
from prism_core.scoring.composite import Composite, GroupScore, composite
from prism_core.scoring.final import ScoringMode
from prism_core.submission import Submission
from prism_core.weights import Seal
from prism_resources.settings import Settings
from prism_resources.store import Transaction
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


@dataclass(frozen=True)
class Payout:
    """How a seal divides an epoch's emission."""

    epoch: Epoch
    shares: dict[str, float]
    """By hotkey, the largest first."""
    burn: float


def ranked(settings: Settings, tx: Transaction, *, limit: int, offset: int) -> list[RankedScore]:
    """Returns a page of the best scores of this deployment's competition."""
    best = tx.submissions.best(*settings.pay_rules.contest, limit, offset)
    return [entry for row in best if (entry := entry_of(settings, tx, row))]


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
        barred=settings.pay_rules.why_unpayable(submission) if score else None,
    )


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
    """Returns None under `shadow`, because only the total of the held-out loss is stored."""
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
