"""A run's eight groups, each with its measurements, whichever rule it is paid on."""

import functools
import json
from dataclasses import dataclass
from typing import NamedTuple

from eval_packs import Metric
from prism_core.scoring.anchors import SCORED_GROUPS, AnchorSet
from prism_core.scoring.composite import Composite, GroupScore, composite
from prism_core.submission import Json
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_services.intervals import Interval, metric_interval
from prism_services.rules import anchor_entry, version_in_use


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
    platform: Platform, tx: Transaction, submission_id: str, metrics: Json
) -> GroupScores:
    battery, stored = metrics["battery"], tx.scores.composite(submission_id)
    paid = Composite.model_validate(stored) if stored else None
    version = paid.anchor_version if paid else version_in_use(platform.settings, tx)
    anchors = anchor_entry(tx, version)
    shown = paid or _ungated(json.dumps(battery), anchors.content, submission_id)
    scores = {each.group: each for each in shown.groups} if shown else {}
    groups = []
    for name in SCORED_GROUPS:
        readings = [
            Reading(key, metric, metric_interval(metric), battery.get("chance", {}).get(key))
            for key, graded in battery["metrics"].items()
            if key.removeprefix("org.").startswith(f"{name}.")
            for metric in [Metric.model_validate(graded)]
        ]
        groups.append(Group(name, scores.get(name) if readings else None, readings))
    return GroupScores(
        groups=groups, anchor_version=version, is_placeholder=anchors.is_placeholder, paid=paid
    )


@functools.lru_cache(maxsize=64)
def _ungated(battery: str, anchor_file: bytes, submission_id: str) -> Composite | None:
    """A failed gate would stop the bootstrap. That is slow, and anyone may ask, so it is kept."""
    anchors = AnchorSet.parse(anchor_file)
    gates = anchors.gates.model_copy(update={"g8_min": 0, "min_params": 0, "max_flops": None})
    lenient = anchors.model_copy(update={"gates": gates})
    return composite({"battery": json.loads(battery)}, lenient, submission_id)
