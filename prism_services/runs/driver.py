"""Drives a job on a pod: stage its files, start it, poll it, fetch its result and release the pod.

A job is one phase of the harness: training, or an exam. Submissions' runs and the audit
compute's jobs take these steps one at a time, and keep a `PodContact` in the store between them.
Rehearsals, `prism eval`, the kit and the playground wait on an `AttendedPod` instead.

A job fails in one way: a poll returns a `Failure`. That is so whether the harness reported it,
the pod stayed silent, or the job passed its deadline. `faults.py` says whose fault each one is.
"""

import contextlib
import logging
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from pydantic import ValidationError

from harness.protocol.exam import Exam, Responses
from harness.protocol.layout import RunFolder
from harness.protocol.order import Phase
from harness.protocol.report import Failure, TrainingReport
from prism_core.errors import OperatorFault, PrismError
from prism_resources.clock import now_ms
from prism_resources.compute import Compute, PodState
from prism_resources.runs import PodContact
from prism_resources.settings import Settings
from prism_services.runs.results import EXAM, RESPONSES, TRAINING

HOUR_MS = 3_600_000
MIN_DEADLINE_HOURS = 36
"""The harness times each phase itself. The deadline ends a job whose pod claims to run for ever."""
FIRST_BACKOFF_MS, LONGEST_BACKOFF_MS = 30_000, HOUR_MS
POLL_S, REMOTE_POLL_S = 0.2, 2.0
Progress = Callable[[str], None]
Result = TypeVar("Result", TrainingReport, Responses)

log = logging.getLogger(__name__)


class JobFailed(PrismError):
    def __init__(self, failure: Failure) -> None:
        super().__init__(f"{failure.reason} at stage {failure.stage}: {failure.message}")
        self.failure = failure


class Poll(NamedTuple):
    pod: PodState
    contact: PodContact
    """What to hand to the next poll of this job."""
    fault: str | None
    """Why the pod gave no answer, if it gave none."""


def judge(answer: PodState | Exception, last: PodContact, settings: Settings) -> Poll:
    """Applies the silence timeout and the deadline to what a pod answered, or failed to answer.

    A pod that does not answer counts as running until PRISM_POD_SILENCE_S has passed. The timeout
    starts at the first poll that met silence, so PRISM's own downtime does not fail a job.
    """
    pod, fault = (answer, None) if isinstance(answer, PodState) else (None, str(answer))
    if pod is None:
        detail = f"the pod is not answering: {fault}"
        pod = PodState("running", detail, heartbeat_ms=last.heartbeat_ms)
    now, is_running = now_ms(), pod.state == "running"
    is_frozen = pod.heartbeat_ms is not None and pod.heartbeat_ms == last.heartbeat_ms
    is_silent = is_running and (is_frozen or fault is not None)
    began_ms, silent_since_ms = last.first_polled_at_ms or now, last.silent_since_ms or now
    deadline_hours = max(MIN_DEADLINE_HOURS, 2 * settings.recipe.pod_lifetime_hours_cap)
    if is_silent and now - silent_since_ms > 1000 * settings.pod_silence_s:
        cause = fault or "its heartbeat has stopped"
        pod = _timed_out("silent", f"its pod was silent for {settings.pod_silence_s:g} s: {cause}")
    elif is_running and fault is None and now - began_ms > deadline_hours * HOUR_MS:
        pod = _timed_out("overdue", f"its pod was still at work after {deadline_hours} hours")
    contact = PodContact(
        first_polled_at_ms=began_ms,
        heartbeat_ms=last.heartbeat_ms if pod.failure else pod.heartbeat_ms,
        silent_since_ms=silent_since_ms if is_silent else None,
    )
    return Poll(pod, contact, fault)


def _timed_out(reason: str, message: str) -> PodState:
    return PodState("failed", reason, Failure(stage="examiner", reason=reason, message=message))


def may_try_again(failed_at_ms: Sequence[int], *, at_once: int = 0) -> bool:
    """Returns whether a job that failed at these times is due for another attempt.

    The first `at_once` retries do not wait. Each later retry waits twice as long as the last.
    """
    if (slow_retries := len(failed_at_ms) - at_once) <= 0:
        return True
    backoff_ms: int = min(FIRST_BACKOFF_MS * 2 ** (slow_retries - 1), LONGEST_BACKOFF_MS)
    return now_ms() >= failed_at_ms[-1] + backoff_ms


@dataclass(frozen=True)
class Pod:
    """One pod on one backend. No method waits for a job, and each is safe to repeat."""

    compute: Compute
    id: str
    settings: Settings

    def start(
        self, phase: Phase, *, inputs: RunFolder | None = None, exam: Path | None = None
    ) -> None:
        """Sends the staged run folder or the exam, whichever the pod lacks, and starts the job."""
        if inputs is not None:
            self.compute.provide(self.id, inputs.root)
        if exam is not None:
            self.compute.put_exam(self.id, exam)
        self.compute.start(self.id, phase)

    def poll(self, job: Phase | Literal["boot"], last: PodContact, *, quick: bool = False) -> Poll:
        """Never raises. A `quick` poll downloads nothing, so a sensor can afford it."""
        try:
            if job == "boot":
                answer = self.compute.boot(self.id)
            else:
                answer = (self.compute.glance if quick else self.compute.poll)(self.id, job)
        except (PrismError, OSError) as error:
            return judge(error, last, self.settings)
        return judge(answer, last, self.settings)

    def fetch(self, name: str, folder: Path) -> Path:
        """Brings a file that a finished job must have left into `folder`."""
        if not self.compute.fetch(self.id, name, destination := folder / Path(name).name):
            raise OperatorFault(f"pod {self.id} reports success, but has no {name}")
        return destination

    def result(self, kind: type[Result]) -> Result:
        """Fetches and reads the training report or the responses of a finished job."""
        name = TRAINING if kind is TrainingReport else RESPONSES
        with tempfile.TemporaryDirectory() as scratch:
            try:
                return kind.read(self.fetch(f"results/{name}", Path(scratch)))
            except ValidationError:
                message = f"pod {self.id} reports success, but has no usable {name}"
                raise OperatorFault(message) from None

    def release_or_leave(self) -> None:
        """Releases a pod on the operator's own machine, or leaves it to the reconciler."""
        try:
            self.compute.release(self.id)
        except (PrismError, OSError) as error:
            log.warning("pod %s is left for the reconciler: %s", self.id, error)


@dataclass(frozen=True)
class AttendedPod(Pod):
    """A pod whose caller waits for each job. A job that fails raises JobFailed."""

    scratch: Path
    progress: Progress

    def train(self) -> TrainingReport:
        self.start("train")
        self.wait("train")
        return self.result(TrainingReport)

    def run_exam(self, exam: Exam) -> Responses:
        exam.write(self.scratch / EXAM)
        self.start("exam", exam=self.scratch / EXAM)
        self.wait("exam")
        return self.result(Responses)

    def wait(self, job: Phase | Literal["boot"]) -> None:
        polled = self.poll(job, PodContact())
        while polled.pod.state == "running":
            self.progress(polled.pod.detail)
            time.sleep(POLL_S if self.compute.name == "local" else REMOTE_POLL_S)
            polled = self.poll(job, polled.contact)
        if polled.pod.failure is not None:
            raise JobFailed(polled.pod.failure)


@contextlib.contextmanager
def attended_pod(
    settings: Settings, compute: Compute, inputs: RunFolder, progress: Progress, *, pod_id: str = ""
) -> Iterator[AttendedPod]:
    """Yields a pod that has taken the staged inputs away, and always releases it."""
    pod_id = pod_id or f"eval-{secrets.token_hex(6)}"
    pod = AttendedPod(compute, pod_id, settings, inputs.root.parent, progress)
    try:
        compute.rent(pod_id)
        if compute.boot(pod_id).state != "done":  # a machine that never answered is not waited for
            pod.wait("boot")
        progress(f"sending the run to pod {pod_id}")
        compute.provide(pod_id, inputs.root)
        yield pod
    finally:
        compute.release(pod_id)
