"""Names the files of a run's evidence, and reads them as one record."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from eval_packs import Key
from eval_packs.grading.run_metrics import RunMetrics
from harness.corpus import file_sha256
from harness.protocol.exam import Responses
from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.order import Order, Phase, Submitted
from harness.protocol.report import Download, Effort, Execution, TrainingReport
from prism_resources.home import Home
from prism_resources.runs import Run

ORDER, EXAM, KEY = "order.json", "exam.json", "key.json"
TRAINING, RESPONSES = "training.json", "responses.json"
TRAIN_LOG, EXAM_LOG = "train.log", "exam.log"


@dataclass(frozen=True, kw_only=True)
class Harvest:
    """A run's evidence. The order, key and hashes are the master's, and the reports the pod's."""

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
    def downloads(self) -> list[Download]:
        return self.training.dependencies.downloads if self.training.dependencies else []

    @property
    def effort_multiples(self) -> Effort | None:
        """The effort over the reference entry's, if a rehearsal has measured that there."""
        assert isinstance(self.order.subject, Submitted)
        reference = (self.order.subject.reference_efforts or {}).get(self.training.gpu_type)
        if reference is None or self.training.effort is None:
            return None
        return self.training.effort.combined(
            reference, lambda ours, its: ours / its if its else None
        )

    @property
    def has_run(self) -> bool:
        """Whether the traces or the meter prove that both phases ran."""
        return all(each is not None and each.has_run for each in self.executions.values())

    @property
    def is_attested(self) -> bool:
        """Whether all that it trained on went through the meter, as far as can be seen."""
        return self.training.budget.tokens_seen > 0 and not self.training.claimed_counters


STORE = "the store"


def standing_evidence(home: Home, run: Run, metrics: RunMetrics | None) -> Path:
    """Returns the folder that stored metrics were graded from: an audit's, or else the pod's.

    Metrics that release 317aa86 stored may name an audit, whose folder is then complete evidence.
    It also holds the pod's answers as `pod.responses.json`, and `audit.json` with the comparisons
    and the hash of the pod's manifest.
    """
    return home.run_files(run).evidence_of(metrics.audit_id if metrics else None)
