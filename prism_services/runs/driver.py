"""A pod for work outside the competition. Its caller waits."""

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
from prism_core.errors import OperatorFault, PrismError
from prism_resources.compute import Compute, PodState
from prism_resources.platform import Platform
from prism_services.runs.results import EXAM, RESPONSES, TRAINING

POLL_S, REMOTE_POLL_S = 0.2, 2.0
MAX_SILENCE_S = 300
Progress = Callable[[str], None]


class JobFailed(PrismError):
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

    def fetch(self, name: str) -> Path:
        """Bring a file of the run folder into the scratch folder."""
        destination = self.scratch / Path(name).name
        if not self.compute.fetch(self.id, name, destination):
            raise OperatorFault(f"pod {self.id} reports success, but has no {name}")
        return destination

    def wait(self, look: Callable[[], PodState]) -> None:
        """Until it is done. A pod that does not answer is asked again for MAX_SILENCE_S."""
        heard = time.monotonic()
        while True:
            try:
                pod, heard = look(), time.monotonic()
            except OperatorFault as fault:
                if time.monotonic() - heard > MAX_SILENCE_S:
                    raise
                pod = PodState("running", f"waiting for word from the pod: {fault}")
            if pod.failure is not None:
                raise JobFailed(pod.failure)
            if pod.state == "done":
                return
            self.progress(pod.detail)
            time.sleep(POLL_S if self.compute.name == "local" else REMOTE_POLL_S)

    def _run(self, phase: Phase, result: str) -> Path:
        self.compute.start(self.id, phase)
        self.wait(lambda: self.compute.poll(self.id, phase))
        return self.fetch(f"results/{result}")


@contextmanager
def own_pod(
    platform: Platform,
    inputs: RunFolder,
    progress: Progress,
    *,
    compute: Compute | None = None,
    pod_id: str | None = None,
) -> Iterator[OwnPod]:
    """By default on this machine. It takes staged inputs away, and is always released."""
    compute = compute or platform.local_compute("evals")
    pod = OwnPod(compute, pod_id or f"eval-{secrets.token_hex(6)}", inputs.root.parent, progress)
    try:
        compute.rent(pod.id)
        state = compute.boot(pod.id)  # a machine that never answered is not waited for
        if state.state != "done":
            pod.wait(lambda: compute.boot(pod.id))
        progress(f"sending the run to pod {pod.id}")
        compute.provide(pod.id, inputs.root)
        yield pod
    finally:
        compute.release(pod.id)
