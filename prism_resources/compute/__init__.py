"""Where runs happen. Every backend passes one conformance suite."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from harness.protocol.order import Phase
from harness.protocol.report import Failure


@dataclass(frozen=True)
class PodState:
    state: Literal["running", "done", "failed"]
    detail: str
    failure: Failure | None = None
    """Set when it failed. A pod that vanished has failed at stage `examiner`."""


class Compute(Protocol):
    """Every method is safe to repeat, returns without waiting for the work, and raises
    OperatorFault when the backend itself fails.
    """

    name: str

    def provide(self, pod_id: str, inputs: Path) -> None:
        """Get a pod whose run folder holds `inputs`. The pod may take the files away."""
        ...

    def put_exam(self, pod_id: str, exam: Path) -> None: ...

    def start(self, pod_id: str, phase: Phase) -> None:
        """Start a phase, detached from this process, unless it was ever started before."""
        ...

    def poll(self, pod_id: str, phase: Phase) -> PodState:
        """The state of a phase that has been started."""
        ...

    def fetch(self, pod_id: str, name: str, destination: Path) -> bool:
        """Copy a regular file out of the run folder. False if there is none of that name."""
        ...

    def release(self, pod_id: str) -> None:
        """End whatever runs on the pod, and delete it."""
        ...

    def pods(self) -> list[str]: ...
