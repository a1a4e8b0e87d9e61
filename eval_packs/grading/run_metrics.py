"""The typed form of METRICS_JSON: all that was measured of one run, and what a score is made from.

The document is public, so it holds no prompt, key or trace. `to_json` gives the JSON that is
stored and served, whose keys are fixed by the existing service's protocol.
"""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, PlainSerializer

from eval_packs.exam.battery import Battery
from eval_packs.grading.metrics import Metric
from eval_packs.groups.contamination import MirrorDefence, MirrorPair
from eval_packs.groups.g6_sample_efficiency import ProbePoint
from eval_packs.pack.files import Tier
from eval_packs.pack.tasks import task
from harness.protocol.message import optional
from harness.protocol.report import Budget, Dependencies, Effort, Flops, JailKind, Telemetry
from prism_core.record import Record
from prism_core.review import Finding
from prism_core.scoring.ceiling import TaskResult
from prism_core.submission import Json

METRICS_VERSION = 2


class ExamBudget(Record):
    battery_budget_s: float | None
    group_budgets_s: dict[str, float]
    truncated: bool
    partial_groups: list[str]


class BatteryResults(Record):
    """The graded exam. The fields that `Grades` has too mean the same there."""

    tier: Tier
    protocol: str
    pack_digest: str
    asked: Battery
    metrics: dict[str, Metric]
    unanswered: int
    chance: dict[str, float]
    mirrors: list[MirrorPair]
    mirror_defence: MirrorDefence
    accuracy_by_length: dict[int, float]
    budget: ExamBudget

    @property
    def benchmarks(self) -> dict[str, Metric]:
        """The accuracy on each G2 task that was asked and graded, by the task's name."""
        keys = {name: task("g2", name).metric for name in self.asked.g2_tasks}
        return {name: self.metrics[key] for name, key in keys.items() if key in self.metrics}

    @property
    def g2_results(self) -> list[TaskResult]:
        return g2_results(self.asked, self.metrics, self.chance)


def g2_results(
    asked: Battery, metrics: Mapping[str, Metric], chance: Mapping[str, float]
) -> list[TaskResult]:
    """Returns the result on each scored G2 task that was graded."""
    keys = (key for name in asked.g2_tasks if (key := task("g2", name).metric) in metrics)
    return [
        TaskResult(metrics[key].value, max(1, len(metrics[key].clusters)), chance.get(key, 0.0))
        for key in keys
    ]


class CheatGuard(Record):
    """What the evidence shows about how the run was made."""

    live: bool
    """Whether both phases are proved to have run."""
    attested: bool
    """Whether all that the model trained on went through the meter."""
    probe_seen: dict[str, list[str] | None]
    causality_probes: int | None
    findings: list[Annotated[Finding, PlainSerializer(lambda finding: finding._asdict())]]
    """Any one of these makes the score zero."""


class Measurements(Record):
    """The part of the metrics that follows from the frozen evidence alone."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    flow: Literal["v3"] = "v3"
    notes: str
    bits_per_token: float = Field(alias="bpb")
    """On held-out text, as are the next two fields."""
    bits_per_byte: float
    unigram_bits_per_byte: float | None
    val_rows: int
    tokens_seen: int
    tokens_seen_source: Literal["train_stream", "unattested"]
    wall_clock_seconds: float
    checkpoint_sha256: str
    n_params: int
    budget: Budget
    flops: Flops
    effort: Effort | None = optional()
    effort_multiples: Effort | None = optional()
    """The effort as multiples of what the reference entry needs at the cap, on that machine."""
    claimed_counters: dict[str, float | None]
    dependencies: Dependencies | None
    telemetry: Telemetry
    train_metrics: Json
    """Whatever the miner's `train` returned. Nothing checks it."""
    jail: JailKind
    gpu_type: str
    harness_files_sha256: str
    tokenizer: Json
    netns: bool
    gate: dict[str, bool | int | None]
    probe_curve: list[ProbePoint]
    eval_tier: Tier
    battery: BatteryResults
    cheatguard: CheatGuard

    def to_json(self) -> Json:
        return self.model_dump(mode="json")


class RunMetrics(Measurements):
    """A run's measurements, with what they were graded from and by."""

    metrics_version: int = METRICS_VERSION
    recipe: str
    competition_id: str
    """Both are as they were stamped at intake, because a pod must have no say in them."""
    pod_manifest: Json
    audit_id: int | None = optional()
    """Set only in stored metrics that were graded from an audit's exam of the pod's checkpoint."""
    manifest_sha256: str
    """The hash of the evidence, which a run's first grading records for good."""
    grader_version: int
    corrections_id: int | None
    replay_digest: str
