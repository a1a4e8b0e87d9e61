"""Checks for contamination: whether a model was trained on a benchmark's public rows.

The same tasks are asked twice, on public rows that anyone can train on and on private rows that
nobody could. Only the private side is scored. A model that does clearly better on the public side
has memorised it, and the lead beyond `ALLOWANCE` is its penalty. The stored JSON calls such a pair
of sides a mirror, and calls a group inert if its public side was not asked.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from pydantic import ConfigDict, Field

from eval_packs.exam.questions import Question
from eval_packs.grading.metrics import Metric
from eval_packs.pack.items import ChoiceItem
from prism_core.record import Record

PUBLIC_GROUP = "mirror"
"""The `group` of an item on the public side."""
ALLOWANCE = 0.05
"""How far the public side may lead for free."""
TOLERATED_PENALTY = 0.01
Z_96_ONE_SIDED = 1.75
"""In standard errors. A little past 95%, as accuracies are not quite normal."""


class MirrorPair(Record):
    """One metric on public rows, and on the private rows that are scored."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    group: str
    metric: str
    public: Metric
    private: Metric = Field(alias="mirror")


class MirrorDefence(Record):
    contamination_checked: bool
    """Whether G2 was checked. It is the group that the default score is paid on."""
    live_pairs: int
    inert_groups: dict[str, str]
    """The unchecked groups, each with its reason. Having no penalty does not clear them."""
    penalties: dict[str, float]
    reason: str


def why_inert(public: Sequence[Question], scored: Sequence[Question]) -> str | None:
    """Returns why a group cannot be checked, or None if it can.

    A group is checked only if noise would penalise an honest model in under one run in twenty.
    """
    if not public:
        return "the pack has no private rows to set against public ones"
    asked, public_counts = (Counter(each.metric for each in side) for side in (scored, public))
    chance: defaultdict[str, float] = defaultdict(float)
    for each in public:
        if isinstance(each.item, ChoiceItem):
            chance[each.metric] = max(chance[each.metric], 1 / len(each.item.pairs))
    # An accuracy varies most at one half, so this holds for a model of any strength.
    variance = sum(
        (0.25 / count + 0.25 / max(1, asked[metric])) / (1 - chance[metric]) ** 2
        for metric, count in public_counts.items()
    )
    if Z_96_ONE_SIDED * math.sqrt(variance) / len(public_counts) > ALLOWANCE + TOLERATED_PENALTY:
        return "its pools are too small to tell memorising from noise"
    return None


def penalty(pairs: Sequence[MirrorPair], chance: Mapping[str, float]) -> float:
    """Returns the public side's mean lead past the allowance, on a scale where guessing is 0."""

    def rescaled(side: Metric, metric: str) -> float:
        return max(0.0, (side.value - chance[metric]) / (1 - chance[metric]))

    gaps = [rescaled(p.public, p.metric) - rescaled(p.private, p.metric) for p in pairs]
    return max(0.0, fmean(gaps) - ALLOWANCE)


def defence(
    pairs: Sequence[MirrorPair], inert: Mapping[str, str], chance: Mapping[str, float]
) -> MirrorDefence:
    groups = sorted({pair.group for pair in pairs})
    notes = [f"{group} is mirrored" for group in groups]
    notes += [f"{group} is inert: {reason}" for group, reason in inert.items()]
    return MirrorDefence(
        contamination_checked="g2" in groups,
        live_pairs=len(pairs),
        inert_groups=dict(inert),
        penalties={g: penalty([pair for pair in pairs if pair.group == g], chance) for g in groups},
        reason="; ".join(notes) or "no group with a mirror was asked",
    )
