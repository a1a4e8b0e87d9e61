"""Runs a pod's one Verda job: posts the job, follows it, and unpacks its reply.

The job is posted at most once. Its id is written to the ledger first, so after a crash or a lost
answer Verda can be asked whether the job arrived. The miner owns the container, so nothing in the
reply is trusted.
"""

import gzip
import secrets
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, cast

from filelock import Timeout
from pydantic import ValidationError

from harness.protocol.message import PodDocument, Rows
from harness.protocol.order import Phase
from harness.protocol.report import Failure, Status
from prism_core.errors import OperatorFault
from prism_resources.clock import now_ms
from prism_resources.compute import PodState
from prism_resources.compute.shipment import write_shipment
from prism_resources.compute.verda.api import Declined, VerdaApi
from prism_resources.compute.verda.job_server import RETURNED
from prism_resources.compute.verda.ledger import DeploymentRecord, Job, PodFiles
from prism_resources.files import atomic_path
from prism_resources.settings import Settings

MAX_REQUEST_BYTES, MAX_REPLY_BYTES = 64 << 20, 16 << 20
GONE = "the Verda deployment is gone"
TWO_JOBS = "an earlier release of PRISM made this Verda deployment, and this one cannot use it"
QUEUE_TTL_S = 86_400
GRACE_S = 600
"""How long after one of Verda's own time limits a job is taken to have been ended by it."""


class Reply(PodDocument):
    files: Rows[tuple[str, str]]
    """The name of each file in the run folder, and its text."""


class BadReply(Exception):
    """A job's reply is malformed or too large, or holds a file that is not allowed."""


def unpack_reply(pieces: Iterable[bytes], folder: Path) -> None:
    """Writes a reply's files into `folder`. Raises BadReply before it writes any."""
    with tempfile.NamedTemporaryFile(dir=folder.parent, buffering=0) as spool:
        for piece in pieces:
            if spool.tell() + len(piece) > MAX_REPLY_BYTES:
                raise BadReply(f"it is over {MAX_REPLY_BYTES:,} bytes")
            spool.write(piece)
        try:
            files = dict(Reply.read(Path(spool.name)).files)
        except ValidationError:
            raise BadReply("it is not the JSON that the job server sends") from None
    if strays := files.keys() - RETURNED:
        raise BadReply(f"{min(strays)[:100]!r} is not a file that a job returns")
    folder.mkdir()
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode())


def pack_request(settings: Settings, inputs: Path) -> bytes:
    """Returns the shipment, compressed. Raises OperatorFault if it is too large for a job."""
    with tempfile.TemporaryFile(dir=inputs.parent) as spool:
        with gzip.GzipFile(fileobj=spool, mode="wb", compresslevel=6) as packed:
            write_shipment(settings, inputs, cast(BinaryIO, packed))
        if (size := spool.tell()) > MAX_REQUEST_BYTES:
            raise OperatorFault(
                f"a Verda job may have {MAX_REQUEST_BYTES:,} bytes, and this one has {size:,}; "
                "a corpus other than the recipe's travels in it"
            )
        spool.seek(0)
        return spool.read()


class PodJob:
    def __init__(self, api: VerdaApi, files: PodFiles) -> None:
        self._api, self._files, self._name = api, files, files.root.name

    def start(self, settings: Settings) -> None:
        """Returns only once Verda has the job, so an exam that never left counts as no try."""
        with self._files.locked():
            ledger = self._files.rented()
            if ledger is None or not self._files.inputs.exam.exists():
                raise OperatorFault(f"pod {self._name} is not rented, or has no exam yet")
            job = ledger.jobs.get("train")
            if job is None:
                job = self._record(Job(id=f"{self._name}-{secrets.token_hex(4)}"))
            elif job.posted_at_ms or self._has_arrived(ledger, job):
                return
            shipment = pack_request(settings, self._files.inputs.root)
            try:
                self._api.post_job(ledger.endpoint, job.id, shipment)
            except OperatorFault as fault:
                if isinstance(fault, Declined) and fault.status == 413:
                    raise OperatorFault(f"Verda takes no job of {len(shipment):,} bytes") from None
                if not self._has_arrived(ledger, job):
                    raise
            else:
                self._record(job, posted_at_ms=now_ms())

    def poll(self, phase: Phase, *, downloads: bool = True) -> PodState:
        """Returns a phase's state. Both phases are running until the job has ended."""
        if ended := self._ending(phase):
            return ended
        try:
            with self._files.locked(timeout_s=0):
                return self._ending(phase) or self._ask(phase, downloads)
        except Timeout:
            return PodState("running", "exchanging files with Verda")

    def _has_arrived(self, ledger: DeploymentRecord, job: Job) -> bool:
        if self._api.job_status(ledger.endpoint, job.id) is None:
            return False
        self._record(job, posted_at_ms=now_ms())
        return True

    def _ending(self, phase: Phase) -> PodState | None:
        """Returns how a phase ended, by the master's own files, or None if that is not known."""
        ledger = self._files.rented()
        if ledger is None or (job := ledger.jobs.get("train")) is None:
            return PodState.lost(f"pod {self._name} has no job")
        if not ledger.is_one_job:
            return PodState.lost(TWO_JOBS)
        if job.failure:
            return PodState("failed", job.failure.reason, job.failure)
        if not self._files.reply.root.exists():
            return None
        try:
            status = Status.read(self._files.reply.status(phase))
        except (FileNotFoundError, ValidationError):
            return PodState.lost("the job's reply does not say how it ended")
        if status.state == "done" and status.failure is None:
            return PodState("done", status.detail, log=status.log)
        lost = Failure(stage="examiner", reason="lost", message="the examiner left no result")
        return PodState("failed", status.detail, status.failure or lost, log=status.log)

    def _ask(self, phase: Phase, downloads: bool) -> PodState:
        ledger = self._files.rented()
        assert ledger is not None
        job = ledger.jobs["train"]
        try:
            status = self._api.job_status(ledger.endpoint, job.id)
            if status is None:
                raise OperatorFault(f"Verda knows no job {job.id}")
            if status == "Completed" and not downloads:
                return PodState("done", "its reply is ready")
            if status == "Completed":
                self._download(ledger, job)
                if ended := self._ending(phase):
                    return ended
        except OperatorFault:
            if self._is_gone():
                return self._fail(job, "lost", GONE)
            raise
        if self._is_gone():
            return self._fail(job, "lost", GONE)

        posted_at_ms = job.posted_at_ms or now_ms()
        is_queued = status in ("Initialized", "Queue")
        begun_at_ms = None if is_queued else job.begun_at_ms or now_ms()
        job = self._record(job, posted_at_ms=posted_at_ms, begun_at_ms=begun_at_ms)
        limit_s = QUEUE_TTL_S if is_queued else ledger.deadline_s
        if now_ms() - (begun_at_ms or posted_at_ms) > (limit_s + GRACE_S) * 1000:
            return self._fail(job, "lost", f"the job is past Verda's limit of {limit_s:,} s")
        return PodState("running", "waiting for a Verda GPU" if is_queued else "running on Verda")

    def _download(self, ledger: DeploymentRecord, job: Job) -> None:
        try:
            with (
                self._api.job_reply(ledger.endpoint, job.id) as pieces,
                atomic_path(self._files.reply.root) as partial,
            ):
                unpack_reply(pieces, partial)
        except BadReply as error:
            self._fail(job, "bad_results", f"the job's reply was refused: {error}")
        except Declined as declined:
            if declined.status == 413:
                self._fail(job, "too_large", "the job's reply is too large for Verda")
            elif declined.status != 404:
                raise
        except OSError as error:
            raise OperatorFault(f"cannot keep the reply of {job.id}: {error.strerror}") from None

    def _is_gone(self) -> bool:
        return self._api.deployment_status(self._name) in (None, "terminating")

    def _fail(self, job: Job, reason: str, message: str) -> PodState:
        failure = Failure(stage="examiner", reason=reason, message=message)
        self._record(job, failure=failure)
        return PodState("failed", reason, failure)

    def _record(self, job: Job, **changes: object) -> Job:
        return self._files.record("train", job, **changes)
