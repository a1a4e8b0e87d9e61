"""Grades a model's responses against the key.

The key alone sets every denominator. Were a failed item dropped, a model could raise its score by
failing whenever it was unsure.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from statistics import mean
from typing import TypeVar

from eval_packs.exam.battery import SECTIONS
from eval_packs.exam.key import AnyEntry, ChoiceEntry, Key, TextEntry
from eval_packs.grading.marking import GradedItem, mark
from eval_packs.grading.metrics import Heldout, Metric, summarise, usable_loss
from eval_packs.groups import g7_inference_cost, g8_stability
from eval_packs.groups.contamination import PUBLIC_GROUP, MirrorDefence, MirrorPair, defence
from eval_packs.groups.g5_long_context.measures import accuracy_by_length, lstar
from eval_packs.groups.g6_sample_efficiency import ProbePoint, grade_curve, probe_curve
from harness.protocol.exam import CurveAnswer, Responses
from harness.protocol.report import TrainingReport
from harness.protocol.trials import SweepAnswer, TimingAnswer
from prism_core.record import Record

GRADER_VERSION = 1
"""Raise it whenever the same key and responses would get different grades."""
LARGEST_VOCABULARY = 262_144

Marked = tuple[AnyEntry, float]
Name = TypeVar("Name", bound=Hashable)
Kind = TypeVar("Kind")


class Grades(Record):
    metrics: dict[str, Metric]
    items: list[GradedItem]
    heldout: Heldout | None
    unanswered: int
    """Requests with no usable answer."""
    chance: dict[str, float]
    """What uniform guessing would score, for each accuracy."""
    mirrors: list[MirrorPair]
    mirror_defence: MirrorDefence
    partial_groups: list[str]
    """The groups that ran out of time. Their unanswered items count as wrong."""
    probe_curve: list[ProbePoint]
    accuracy_by_length: dict[int, float]


def grade(key: Key, responses: Responses, training: TrainingReport | None = None) -> Grades:
    """Returns the grades, ignoring answers that were not asked for. G6 and G8 read `training`."""
    answers = responses.answers
    items = [mark(entry, answers) for entry in key.entries]
    marked = [(entry, item.value) for entry, item in zip(key.entries, items, strict=True)]
    scored = [each for each in marked if each[0].group != PUBLIC_GROUP]
    metrics = _metrics(scored)
    chance = {
        name: mean(1 / len(e.order) if isinstance(e, ChoiceEntry) else 0.0 for e, _ in some)
        for name, some in _by(scored, lambda entry: entry.metric).items()
        if not isinstance(some[0][0], TextEntry)
    }
    mirrors = [
        MirrorPair(group=name.split(".")[1], metric=name, public=public, private=metrics[name])
        for name, public in _metrics(e for e in marked if e[0].group == PUBLIC_GROUP).items()
    ]
    by_length = _accuracy_by_length(scored)
    if by_length:
        metrics["org.g5.lstar"] = Metric(value=lstar(by_length))
    curve = probe_curve(_trial(key, responses, "g6", CurveAnswer), key.curve_bytes)
    metrics |= _trial_metrics(key, responses, training, curve, metrics)

    losses = [usable_loss(answers.get(text.id)) for text in key.heldout]
    missed = {entry.id for entry, item in zip(key.entries, items, strict=True) if not item.answered}
    missed |= {text.id for text, loss in zip(key.heldout, losses, strict=True) if loss is None}
    return Grades(
        # By group, such as `g2`, and within one as they were asked.
        metrics=dict(sorted(metrics.items(), key=lambda named: named[0].removeprefix("org.")[:2])),
        items=items,
        heldout=summarise([text.utf8_bytes for text in key.heldout], losses) if losses else None,
        unanswered=len(missed),
        chance=chance,
        mirrors=mirrors,
        mirror_defence=defence(mirrors, key.inert_mirrors, chance),
        partial_groups=[
            name for n, name in enumerate(SECTIONS) if n in responses.truncated_sections
        ],
        probe_curve=curve,
        accuracy_by_length=by_length,
    )


def _metrics(marked: Iterable[Marked]) -> dict[str, Metric]:
    metrics = {}
    for name, entries in _by(marked, lambda entry: entry.metric).items():
        strata = [
            _means(_by(stratum, lambda entry: entry.cluster))
            for stratum in _by(entries, lambda entry: entry.stratum).values()
        ]
        metrics[name] = Metric(
            value=mean(mean(clusters.values()) for clusters in strata),
            clusters={cluster: value for clusters in strata for cluster, value in clusters.items()},
        )
    return metrics


def _accuracy_by_length(marked: Iterable[Marked]) -> dict[int, float]:
    on_grid = (each for each in marked if each[0].length is not None)
    cells = _by(on_grid, lambda entry: (entry.metric, entry.stratum, entry.length or 0))
    return accuracy_by_length(_means(cells)) if cells else {}


def _trial_metrics(
    key: Key,
    responses: Responses,
    training: TrainingReport | None,
    curve: Sequence[ProbePoint],
    graded: Mapping[str, Metric],
) -> dict[str, Metric]:
    metrics: dict[str, Metric] = {}
    if "g6" in key.trials:
        vocab_size = max(2, training.tokenizer.vocab_size) if training else LARGEST_VOCABULARY
        threshold = key.battery.bpb_threshold
        metrics |= grade_curve(curve, vocab_size=vocab_size, bits_per_byte_threshold=threshold)
    if "g7" in key.trials:
        g4 = [metric.value for name, metric in graded.items() if name.startswith("org.g4.")]
        timing = _trial(key, responses, "g7", TimingAnswer)
        metrics |= g7_inference_cost.grade_timing(timing, reasoning=mean(g4) if g4 else None)
    if "g8" in key.trials:
        spikes = Metric(value=0, censored="it was not trained here")
        if training:
            losses = [point.loss for point in training.telemetry.loss_series]
            spikes = g8_stability.spike_score(
                losses, [p.probe_loss if p.answered else None for p in curve]
            )
        metrics["org.g8.loss_spike_score"] = spikes
        metrics |= g8_stability.grade_sweep(_trial(key, responses, "g8", SweepAnswer))
    return metrics


def _trial(key: Key, responses: Responses, group: str, kind: type[Kind]) -> Kind | None:
    answer = responses.answers.get(key.trials[group]) if group in key.trials else None
    return answer if isinstance(answer, kind) else None


def _by(marked: Iterable[Marked], name: Callable[[AnyEntry], Name]) -> dict[Name, list[Marked]]:
    grouped = defaultdict(list)
    for each in marked:
        grouped[name(each[0])].append(each)
    return grouped


def _means(grouped: Mapping[Name, Sequence[Marked]]) -> dict[Name, float]:
    return {name: mean(value for _, value in some) for name, some in grouped.items()}
