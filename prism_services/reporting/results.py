"""Gathers an entry's measured results, to be shown beside those of another entry."""

from dataclasses import dataclass
from typing import NamedTuple

from eval_packs.grading.run_metrics import RunMetrics
from eval_packs.pack.tasks import task
from prism_core.submission import Submission
from prism_resources.store import Transaction
from prism_services.reporting.intervals import Interval, metric_interval

TASKS = {
    "hellaswag": ("HellaSwag", "Finish an everyday scene"),
    "arc_easy": ("ARC-Easy", "School science"),
    "arc_challenge": ("ARC-Challenge", "Harder school science"),
    "piqa": ("PIQA", "Physical common sense"),
    "winogrande": ("WinoGrande", "Resolve a pronoun"),
    "boolq": ("BoolQ", "Yes or no, from a passage"),
    "lambada": ("LAMBADA", "Write a passage's last word"),
    "openbookqa": ("OpenBookQA", "Apply a science fact"),
}
"""The title of each G2 task, and what it asks."""


class Accuracy(NamedTuple):
    value: float
    interval: Interval | None
    chance: float | None
    questions: int


@dataclass(frozen=True)
class Results:
    submission: Submission
    metrics: RunMetrics | None
    """None if it was never graded."""

    @classmethod
    def of(cls, tx: Transaction, submission: Submission) -> "Results":
        run = tx.runs.latest(submission.id)
        return cls(submission, tx.runs.metrics(run.id) if run else None)

    @property
    def accuracies(self) -> dict[str, Accuracy]:
        """By the name of each G2 task that was graded."""
        if self.metrics is None:
            return {}
        chance = self.metrics.battery.chance
        return {
            name: Accuracy(
                each.value,
                metric_interval(each),
                chance.get(task("g2", name).metric),
                len(each.clusters),
            )
            for name, each in self.metrics.battery.benchmarks.items()
        }

    @property
    def learning_curve(self) -> list[tuple[float, float]]:
        """The percent of the FLOPs cap spent, and the bits a byte, of each answered snapshot."""
        points = self.metrics.probe_curve if self.metrics else []
        return [(100 * p.spend_fraction, p.probe_bits_per_byte) for p in points if p.answered]
