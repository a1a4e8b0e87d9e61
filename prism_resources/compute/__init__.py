"""Runs jobs on pods. A pod is a rented machine, or a folder on a machine of the operator's.

`Compute`, below, is the interface, and one test suite holds every backend to it. Read `local.py`
first, as the simplest backend. `backends.py` chooses among `local`, `ssh`, `lium` and `verda`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, Self

from harness.protocol.order import Phase
from harness.protocol.report import Failure, LogTail, Status
from prism_core.errors import OperatorFault, PrismError
from prism_core.submission import Rental

MAX_RESULT_BYTES = 64 << 20
"""The limit for any one file from a pod, except the files of a checkpoint."""


class NoCapacity(PrismError):
    """The provider is sold out or rate-limited. The submission stays queued with this message."""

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
    """The last heartbeat, if any. It is by the pod's clock, so only a change means anything."""
    log: LogTail | None = None

    @classmethod
    def of_examiner(cls, status: Status | None, *, is_alive: bool) -> Self | None:
        """Returns the state of a phase, or None if its examiner died and left no result."""
        if status is not None and (is_alive or status.state != "running"):
            return cls(status.state, status.detail, status.failure, status.heartbeat_ms, status.log)
        return cls("running", "starting the examiner") if is_alive else None

    @classmethod
    def lost(cls, message: str) -> Self:
        return cls("failed", "lost", Failure(stage="examiner", reason="lost", message=message))


class Compute(Protocol):
    """A place where pods run.

    Every method is safe to repeat, also after a crash and from another process, and none waits for
    a machine or a phase. Each raises OperatorFault when it cannot tell or cannot act. A pod that
    does not answer counts as lost only once something proves that it is gone.
    """

    name: str
    takes_exam_first: bool = False
    """Whether the exam must be put before training starts. Such a pod goes on to the exam by
    itself, and of its checkpoint only the index can be fetched, so its run is never more than a
    claim."""

    def rent(self, pod_id: str) -> None:
        """Asks for a machine, unless this pod has one. Raises NoCapacity or RentRefused."""

    def boot(self, pod_id: str) -> PodState:
        """Returns `running` while a rented machine starts, and `done` once it can take files."""

    def rental(self, pod_id: str) -> Rental | None:
        """Returns what was rented, if anything, from local records that outlast the release."""

    def provide(self, pod_id: str, inputs: Path) -> None:
        """Makes `inputs` the pod's run folder, unless it has one. The files may be moved away."""

    def put_exam(self, pod_id: str, exam: Path) -> None: ...

    def start(self, pod_id: str, phase: Phase) -> None:
        """Starts a phase, detached from this process, unless it was ever started before."""

    def poll(self, pod_id: str, phase: Phase) -> PodState:
        """Returns the state of a phase that has been started."""

    def glance(self, pod_id: str, phase: Phase) -> PodState:
        """Polls without downloading anything, so `done` may still turn out to be a failure."""
        return self.poll(pod_id, phase)

    def fetch(
        self, pod_id: str, name: str, destination: Path, *, max_bytes: int = MAX_RESULT_BYTES
    ) -> bool:
        """Streams a regular file out of the run folder. Returns False if there is no such file.

        A missing pod has no files. Raises TooLarge before writing more than `max_bytes`.
        """

    def release(self, pod_id: str) -> None:
        """Ends whatever runs on the pod and deletes the pod. Returns once that is confirmed."""

    def pods(self) -> list[str]:
        """Returns every existing pod named `prism-*`, whoever made it."""
