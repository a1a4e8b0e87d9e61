"""Where the master keeps what belongs to a run."""

from dataclasses import dataclass
from pathlib import Path

from prism_core.submission import Run
from prism_resources.platform import Platform

ORDER, EXAM, KEY = "order.json", "exam.json", "key.json"
TRAINING, RESPONSES = "training.json", "responses.json"
TRAIN_LOG, EXAM_LOG = "train.log", "exam.log"


@dataclass(frozen=True)
class RunFiles:
    checkpoint: Path
    """The parked weights and tokenizer."""
    exam: Path
    """The exam and its key, from when they are drawn until the harvest."""
    traces: Path
    """Inference traces. They show answers, so they are kept out of the public metrics."""
    evidence: Path
    """The frozen harvest."""

    @property
    def papers(self) -> Path:
        """The checkpoint's manifest and receipt."""
        return self.checkpoint.with_suffix(".receipt")


def run_files(platform: Platform, run: Run) -> RunFiles:
    def under(folder: Path) -> Path:
        return folder / run.submission_id / f"run-{run.id}"

    return RunFiles(
        checkpoint=under(platform.settings.artifact_dir or platform.home / "artifacts"),
        exam=platform.home / "exams" / run.pod_id,
        evidence=under(platform.home / "evidence"),
        traces=under(platform.home / "traces").with_suffix(".json"),
    )
