"""Runs one phase as one Verda job: posts the job, follows it, and unpacks its reply.

A job is posted at most once. Its id is written to the ledger first, so after a crash or a lost
answer Verda can be asked whether the job arrived. The miner owns the container, so nothing in the
reply is trusted.
"""

import secrets
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from filelock import Timeout
from pydantic import ValidationError

from harness.protocol.order import Order, Phase, Submitted
from harness.protocol.report import Failure, Status
from prism_core.archive_members import kind_of
from prism_core.errors import OperatorFault
from prism_resources.archives import TarStream
from prism_resources.checkpoints import BYTES_PER_PARAMETER
from prism_resources.clock import now_ms
from prism_resources.compute import MAX_RESULT_BYTES, PodState
from prism_resources.compute.shipment import write_shipment
from prism_resources.compute.verda.api import Declined, VerdaApi
from prism_resources.compute.verda.job_server import CARRIED, RESULTS
from prism_resources.compute.verda.ledger import DeploymentRecord, Job, PodFiles
from prism_resources.files import atomic_path
from prism_resources.settings import Settings

MAX_STATUS_BYTES = 4 << 20


class BadReply(Exception):
    """A job's reply is malformed, or holds a file that is not allowed."""


def unpack_reply(pieces: Iterator[bytes], folder: Path, order: Order, phase: Phase) -> None:
    """Unpacks a reply into `folder`. Raises BadReply before writing a forbidden member."""
    stream = TarStream(
        pieces, not_a_tar=BadReply("it is not a tar archive"), cut_short=BadReply("it ends early")
    )
    seen: set[str] = set()
    used: Counter[str] = Counter()
    folder.mkdir()
    for member in stream.members():
        if (kind := kind_of(member)) != "file":
            what = "a file that this job leaves" if kind == "escaping" else "a regular file"
            raise BadReply(f"{member.name!r} is not {what}")
        if member.name in seen:
            raise BadReply(f"{member.name!r} comes twice")
        seen.add(member.name)
        account, limit = _allowance(member.name, order, phase)
        used[account] += member.size
        if used[account] > limit:
            raise BadReply(f"{account} is over {limit:,} bytes")
        path = folder / member.name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.writelines(stream.content(member))


def _allowance(name: str, order: Order, phase: Phase) -> tuple[str, int]:
    """Returns the name of the allowance that a file counts towards, and its size in bytes."""
    if name in RESULTS[phase]:
        return name, MAX_STATUS_BYTES if name.endswith(".status.json") else MAX_RESULT_BYTES
    subject, carried = order.subject, CARRIED.fullmatch(name)
    if not (carried and phase == "train" and isinstance(subject, Submitted)) or (
        name.startswith("snapshots") and not subject.snapshots
    ):
        raise BadReply(f"{name!r} is not a file that this job leaves")
    if carried["shard"]:
        return carried["weights"], subject.plan.max_params * BYTES_PER_PARAMETER
    return name, MAX_RESULT_BYTES


GONE = "the Verda deployment is gone"
QUEUE_TTL_S = 86_400
GRACE_S = 600
"""How long after one of Verda's own time limits a job is taken to have been ended by it."""


class PhaseJob:
    def __init__(self, api: VerdaApi, files: PodFiles, phase: Phase) -> None:
        self._api, self._files, self._phase = api, files, phase
        self._name = files.root.name

    def start(self, settings: Settings) -> None:
        with self._files.locked():
            ledger = self._files.rented()
            if ledger is None or not self._files.inputs.root.exists():
                raise OperatorFault(f"pod {self._name} is not rented, or has no run folder")
            job = ledger.jobs.get(self._phase)
            if job is None:
                self._check_order_of_phases(ledger)
                job = self._record(Job(id=f"{self._name}-{self._phase}-{secrets.token_hex(4)}"))
            elif job.posted_at_ms or job.failure or self._has_arrived(job):
                return
            if self._is_gone():
                self._fail(job, "lost", GONE)
            else:
                self._post(settings, ledger.endpoint, job)

    def poll(self, *, downloads: bool = True) -> PodState:
        if ended := self._ending():
            return ended
        try:
            with self._files.locked(timeout_s=0):
                return self._ending() or self._ask(downloads)
        except Timeout:
            return PodState("running", "exchanging files with Verda")

    def _check_order_of_phases(self, ledger: DeploymentRecord) -> None:
        if self._phase == "train":
            return
        if "train" in ledger.jobs:
            ended = PhaseJob(self._api, self._files, "train")._ending()
            has_weights = ended is not None and ended.state == "done"
        else:
            has_weights = self._files.inputs.checkpoint.exists()
        if not has_weights or not self._files.exam.exists():
            raise OperatorFault(f"pod {self._name} has not finished training, or has no exam")

    def _post(self, settings: Settings, endpoint: str, job: Job) -> None:
        # Packed first, so that a fault in packing cannot post half a job.
        with tempfile.TemporaryFile(dir=self._files.local_copy) as shipment:
            with self._files.run_folder(self._phase) as run:
                write_shipment(settings, run, shipment)
            size = shipment.tell()
            shipment.seek(0)
            try:
                self._api.post_job(endpoint, job.id, shipment)
            except OperatorFault as fault:
                if isinstance(fault, Declined) and fault.status == 413:
                    self._fail(job, "too_large", f"Verda takes no job of {size:,} bytes")
                elif not self._has_arrived(job):
                    raise
            else:
                self._record(job, posted_at_ms=now_ms())

    def _has_arrived(self, job: Job) -> bool:
        if self._api.job_status(self._name, job.id) is None:
            return False
        self._record(job, posted_at_ms=now_ms())
        return True

    def _ending(self) -> PodState | None:
        """Returns how the job ended, by the master's own files, or None if that is not known."""
        ledger = self._files.rented()
        if ledger is None or (job := ledger.jobs.get(self._phase)) is None:
            return PodState.lost(f"pod {self._name} has no {self._phase} job")
        if job.failure:
            return PodState("failed", job.failure.reason, job.failure)
        reply = self._files.reply(self._phase)
        if not reply.root.exists():
            return None
        try:
            status = Status.read(reply.status(self._phase))
        except (FileNotFoundError, ValidationError):
            return PodState.lost("the job's reply does not say how it ended")
        if status.state == "done" and status.failure is None:
            return PodState("done", status.detail, log=status.log)
        lost = Failure(stage="examiner", reason="lost", message="the examiner left no result")
        return PodState("failed", status.detail, status.failure or lost, log=status.log)

    def _ask(self, downloads: bool) -> PodState:
        ledger = self._files.rented()
        assert ledger is not None
        job = ledger.jobs[self._phase]
        try:
            status = self._api.job_status(self._name, job.id)
            if status is None:
                raise OperatorFault(f"Verda knows no job {job.id}")
            if status == "Completed" and not downloads:
                return PodState("done", "its reply is ready")
            if status == "Completed" and (ended := self._download(job)):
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
        return PodState("running", "waiting for a GPU" if is_queued else "running on Verda")

    def _download(self, job: Job) -> PodState | None:
        order = Order.read(self._files.inputs.order)
        try:
            with (
                self._api.job_reply(self._name, job.id) as pieces,
                atomic_path(self._files.reply(self._phase).root) as partial,
            ):
                unpack_reply(pieces, partial, order, self._phase)
        except BadReply as error:
            return self._fail(job, "bad_results", f"the job's reply was refused: {error}")
        except Declined as declined:
            if declined.status != 404:
                raise
        except OSError as error:
            raise OperatorFault(f"cannot keep the reply of {job.id}: {error.strerror}") from None
        return self._ending()

    def _is_gone(self) -> bool:
        return self._api.deployment_status(self._name) in (None, "terminating")

    def _fail(self, job: Job, reason: str, message: str) -> PodState:
        failure = Failure(stage="examiner", reason=reason, message=message)
        self._record(job, failure=failure)
        return PodState("failed", reason, failure)

    def _record(self, job: Job, **changes: object) -> Job:
        return self._files.record(self._phase, job, **changes)
