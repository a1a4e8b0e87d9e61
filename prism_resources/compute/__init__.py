"""Where runs happen. Every backend passes one conformance suite."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, Self

from harness.protocol.order import Phase
from harness.protocol.report import Failure, LogTail, Status
from prism_core.errors import OperatorFault, PrismError
from prism_core.submission import Rental

MAX_RESULT_BYTES = 64 << 20
"""For any one file from a pod, but for a checkpoint's."""


class NoCapacity(PrismError):
    """Sold out, or rate-limited. The submission stays queued, and shows this message."""

    def __init__(self, message: str, *, retry_after_s: float = 60, rate_limited: bool = False):
        super().__init__(message)
        self.retry_after_s = retry_after_s
        self.rate_limited = rate_limited


class RentRefused(PrismError):
    """The provider will not rent on this account: its key, balance or permissions."""


class TooLarge(OperatorFault):
    """A file on a pod is over its limit."""


@dataclass(frozen=True)
class PodState:
    state: Literal["running", "done", "failed"]
    detail: str
    failure: Failure | None = None
    """Set when it failed. A pod that vanished has failed at stage `examiner`."""
    heartbeat_ms: int | None = None
    """By the pod's clock, so only a change in it means anything. None where there is none."""
    log: LogTail | None = None

    @classmethod
    def of(cls, status: Status) -> Self:
        return cls(status.state, status.detail, status.failure, status.heartbeat_ms, status.log)

    @classmethod
    def lost(cls, message: str) -> Self:
        return cls("failed", "lost", Failure(stage="examiner", reason="lost", message=message))


class Compute(Protocol):
    """Every method is safe to repeat, also after a crash and from another process. None waits
    for a machine or a phase. Each raises OperatorFault when it cannot tell or cannot act: a pod
    that does not answer is unknown, and is lost only once something proves it.
    """

    name: str

    def rent(self, pod_id: str) -> None:
        """Ask for a machine, unless this pod has one. Raises NoCapacity or RentRefused."""
        ...

    def boot(self, pod_id: str) -> PodState:
        """`running` while a rented machine starts, and `done` once it can take files."""
        ...

    def rental(self, pod_id: str) -> Rental | None:
        """What was rented, also after its release. None if nothing was. It calls nobody."""
        ...

    def provide(self, pod_id: str, inputs: Path) -> None:
        """Make `inputs` the pod's run folder, unless it has one. It may take the files away."""
        ...

    def put_exam(self, pod_id: str, exam: Path) -> None: ...

    def start(self, pod_id: str, phase: Phase) -> None:
        """Start a phase, detached from this process, unless it was ever started before."""
        ...

    def poll(self, pod_id: str, phase: Phase) -> PodState:
        """The state of a phase that has been started."""
        ...

    def glance(self, pod_id: str, phase: Phase) -> PodState:
        """As `poll`, but it downloads nothing. So `done` may yet turn out to be a failure."""
        return self.poll(pod_id, phase)

    def fetch(
        self, pod_id: str, name: str, destination: Path, *, max_bytes: int = MAX_RESULT_BYTES
    ) -> bool:
        """Stream a regular file out of the run folder. False if it, or the pod, is not there.

        Raises TooLarge before it writes more than `max_bytes`.
        """
        ...

    def release(self, pod_id: str) -> None:
        """End whatever runs on the pod, and delete it. It returns only once that is confirmed."""
        ...

    def pods(self) -> list[str]:
        """Every pod named `prism-*` that exists, whoever made it."""
        ...
