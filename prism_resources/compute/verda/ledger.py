"""Keeps a Verda pod's files, but no secret, on the master, since a container keeps nothing."""

import contextlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import Field, ValidationError

from harness.protocol.layout import RunFolder
from harness.protocol.message import Message
from harness.protocol.order import Phase
from harness.protocol.report import Failure
from prism_core.errors import OperatorFault
from prism_core.submission import Rental

POD_NAME = re.compile(r"prism-[\w.-]*", re.ASCII)


class Job(Message):
    id: str
    """The inference id. It is written down before the job is posted."""
    posted_at_ms: int | None = None
    """Set once Verda is known to have the job."""
    begun_at_ms: int | None = None
    """When it was first seen out of the queue."""
    failure: Failure | None = None
    """Why no reply will come, or why it was refused."""


class DeploymentRecord(Message):
    format: Literal[1] = 1
    rental: Rental
    endpoint: str
    deadline_s: int
    jobs: dict[Phase, Job] = Field(default_factory=dict)
    """By the phase that each begins with."""
    is_one_job: bool = False
    """False for a deployment that expects a job for each phase. It can only be released."""
    released: bool = False


class PodFiles:
    """The files of one pod. Each appears by rename, so it may be read without the lock."""

    def __init__(self, state: Path, pod_id: str) -> None:
        if not POD_NAME.fullmatch(pod_id):
            raise OperatorFault(f"{pod_id!r} is not the name of a pod")
        self.root = state / pod_id
        self.local_copy = self.root / "mirror"
        self.inputs = RunFolder(self.local_copy / "inputs")
        self.reply = RunFolder(self.local_copy / "reply")
        self.asked = self.root / "asked"
        """Exists from just before a deployment is first asked for."""
        self._ledger = self.root / "ledger.json"

    @contextlib.contextmanager
    def locked(self, *, timeout_s: float = -1) -> Iterator[None]:
        """Takes the pod's lock, and removes what a crashed holder left half done."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.root / "lock", timeout=timeout_s):
            for leftover in self.local_copy.glob(".staging-*"):
                shutil.rmtree(leftover)
            yield

    def read(self) -> DeploymentRecord | None:
        try:
            return DeploymentRecord.read(self._ledger)
        except FileNotFoundError:
            return None
        except ValidationError:
            raise OperatorFault(f"{self._ledger} is damaged, or in another format than 1") from None

    def rented(self) -> DeploymentRecord | None:
        """Returns the ledger if the pod is rented and not yet released, or else None."""
        ledger = self.read()
        return None if ledger is None or ledger.released else ledger

    def write(self, ledger: DeploymentRecord) -> None:
        ledger.write(self._ledger)

    def record(self, phase: Phase, job: Job, **changes: object) -> Job:
        ledger, job = DeploymentRecord.read(self._ledger), job.model_copy(update=changes)
        self.write(ledger.model_copy(update={"jobs": {**ledger.jobs, phase: job}}))
        return job
