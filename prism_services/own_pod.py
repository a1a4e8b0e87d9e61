"""A pod on the operator's own machine, for work outside the competition. Its caller waits."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.protocol.exam import Exam, Responses
from harness.protocol.layout import RunFolder
from harness.protocol.order import Phase
from harness.protocol.report import Failure, TrainingReport
from prism_core.errors import PrismError
from prism_resources.compute import Compute
from prism_resources.platform import Platform
from prism_services.run_files import EXAM, RESPONSES, TRAINING

POLL_S = 0.2
Progress = Callable[[str], None]


class PhaseFailed(PrismError):
    def __init__(self, failure: Failure) -> None:
        super().__init__(f"{failure.reason} at stage {failure.stage}: {failure.message}")
        self.failure = failure


@dataclass(frozen=True)
class OwnPod:
    """A phase that fails raises PhaseFailed."""

    compute: Compute
    id: str
    scratch: Path
    progress: Progress

    def train(self) -> TrainingReport:
        return TrainingReport.read(self._run("train", TRAINING))

    def sit(self, exam: Exam) -> Responses:
        exam.write(self.scratch / EXAM)
        self.compute.put_exam(self.id, self.scratch / EXAM)
        return Responses.read(self._run("exam", RESPONSES))

    def _run(self, phase: Phase, result: str) -> Path:
        self.compute.start(self.id, phase)
        while (pod := self.compute.poll(self.id, phase)).state == "running":
            self.progress(pod.detail)
            time.sleep(POLL_S)
        if pod.failure is not None:
            raise PhaseFailed(pod.failure)
        self.compute.fetch(self.id, f"results/{result}", self.scratch / result)
        return self.scratch / result


@contextmanager
def own_pod(platform: Platform, inputs: RunFolder, progress: Progress) -> Iterator[OwnPod]:
    """It takes staged inputs away, and is released however the block ends."""
    compute, pod_id = platform.local_compute("evals"), f"eval-{secrets.token_hex(6)}"
    try:
        compute.provide(pod_id, inputs.root)
        yield OwnPod(compute, pod_id, inputs.root.parent, progress)
    finally:
        compute.release(pod_id)
