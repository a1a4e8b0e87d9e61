"""Where the master keeps what belongs to a run."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from eval_packs import Key
from harness.corpus import file_sha256
from harness.protocol.exam import Responses
from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.order import Order, Phase
from harness.protocol.proof import Execution
from harness.protocol.report import TrainingReport
from prism_core.evidence import Manifest
from prism_core.submission import Json, Run
from prism_resources import evidence
from prism_resources.compute import TooLarge
from prism_resources.files import atomic_path
from prism_resources.home import RunFiles
from prism_resources.platform import Platform

ORDER, EXAM, KEY = "order.json", "exam.json", "key.json"
TRAINING, RESPONSES = "training.json", "responses.json"
TRAIN_LOG, EXAM_LOG = "train.log", "exam.log"


def run_files(platform: Platform, run: Run) -> RunFiles:
    def under(folder: Path) -> Path:
        return folder / run.submission_id / f"run-{run.id}"

    return RunFiles(
        checkpoint=under(platform.settings.artifact_dir or platform.home / "artifacts"),
        exam=platform.home / "exams" / run.pod_id,
        evidence=under(platform.home / "evidence"),
        traces=under(platform.home / "traces").with_suffix(".json"),
    )


def audit_evidence(platform: Platform, run: Run, audit_id: int) -> Path:
    return run_files(platform, run).evidence.with_name(f"run-{run.id}-audit-{audit_id}")


def standing_evidence(platform: Platform, run: Run, metrics: Json | None) -> Path:
    """The folder that these stored metrics were graded from: an audit's, or else the pod's."""
    audit_id = metrics.get("audit_id") if metrics else None
    return (
        audit_evidence(platform, run, audit_id) if audit_id else run_files(platform, run).evidence
    )


@dataclass(frozen=True, kw_only=True)
class Harvest:
    """The order, the key and both hashes are the master's. The two reports are the pod's."""

    order: Order
    key: Key
    exam_sha256: str
    checkpoint_sha256: str
    training: TrainingReport
    responses: Responses

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(
            order=Order.read(folder / ORDER),
            key=Key.model_validate_json((folder / KEY).read_bytes()),
            exam_sha256=file_sha256(folder / EXAM),
            checkpoint_sha256=file_sha256(folder / CHECKPOINT_INDEX),
            training=TrainingReport.read(folder / TRAINING),
            responses=Responses.read(folder / RESPONSES),
        )

    @property
    def executions(self) -> dict[Phase, Execution | None]:
        return {"train": self.training.execution, "exam": self.responses.execution}

    @property
    def is_live(self) -> bool:
        return all(each is not None and each.is_live for each in self.executions.values())

    @property
    def is_attested(self) -> bool:
        """Whether all that it trained on went through the meter, as far as can be seen."""
        return self.training.budget.tokens_seen > 0 and not self.training.claimed_counters


def keep_evidence(platform: Platform, run: Run) -> None:
    folder = run_files(platform, run).evidence
    if not folder.exists():
        with atomic_path(folder) as partial:
            _collect(platform, run, partial)


def _collect(platform: Platform, run: Run, destination: Path) -> None:
    destination.mkdir()
    (destination / ORDER).write_text(run.order, encoding="utf-8")
    compute = platform.compute_for(run)
    for name in (TRAINING, RESPONSES, TRAIN_LOG, EXAM_LOG):
        try:
            compute.fetch(run.pod_id, f"results/{name}", destination / name)
        except TooLarge:
            (destination / name).unlink(missing_ok=True)
    files = run_files(platform, run)
    for ours in (*files.exam.glob("*.json"), *files.checkpoint.glob(CHECKPOINT_INDEX)):
        shutil.copyfile(ours, destination / ours.name)
    evidence.freeze(destination)


STORE = "the store"


def check_recorded_manifest(folder: Path, manifest: Manifest, metrics: Json | None) -> None:
    """A run's first grading records the hash of its manifest, for good."""
    if metrics and "manifest_sha256" in metrics:
        evidence.check_claim(folder, manifest, metrics["manifest_sha256"], source=STORE)
