"""Parks checkpoints from pods or from the operator's upload, and stages them for another exam."""

import hashlib
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.protocol.layout import CHECKPOINT_INDEX, RunFolder
from harness.protocol.report import CheckpointIndex
from prism_core.archive_members import kind_of
from prism_core.errors import PrismError, Refusal
from prism_core.payer import Backend
from prism_resources import checkpoints
from prism_resources.archives import TarStream
from prism_resources.compute import Compute
from prism_resources.deployment import Deployment
from prism_resources.files import link_or_copy
from prism_resources.home import Home
from prism_resources.runs import Run
from prism_resources.store import Store
from prism_services.runs.orders import staged_inputs
from prism_services.runs.results import Harvest

SOURCES: dict[Backend, checkpoints.Source] = {
    "local": "local_harvest",
    "ssh": "ssh_harvest",
    "lium": "ssh_harvest",
}
TAR_OVERHEAD_BYTES = 4 << 20


def pull_checkpoint(
    home: Home, run: Run, compute: Compute, on_index: Callable[[Path], None] | None = None
) -> checkpoints.CheckpointReceipt:
    """Parks the pod's checkpoint. After an OperatorFault, the next call resumes the download."""
    parked, incoming = _parked(home, run), home.run_files(run).incoming
    max_params = run.subject.plan.max_params
    with parked.receive(SOURCES[run.backend], max_params=max_params, incoming=incoming) as staging:
        checkpoints.pull_files(compute, run.pod_id, staging, on_index)
    return parked.receipt()


def verify_parked(home: Home, run: Run) -> checkpoints.CheckpointReceipt:
    """Re-hash the checkpoint against the store, its manifest and receipt. Raises OperatorFault."""
    if run.checkpoint_sha256 is None:
        raise checkpoints.BadArtifact(f"run {run.pod_id} has frozen no checkpoint")
    return _parked(home, run).verify()


def parked_receipt(deployment: Deployment, submission_id: str) -> checkpoints.CheckpointReceipt:
    """Verifies a submission's last checkpoint, and returns its receipt. Raises Refusal."""
    run = _last_frozen(deployment.store, submission_id)
    if not deployment.home.run_files(run).checkpoint.exists():
        raise Refusal("not_found", "its checkpoint is no longer parked", status=404)
    try:
        return verify_parked(deployment.home, run)
    except checkpoints.BadArtifact as error:
        raise Refusal("integrity", str(error)) from None


def receive_upload(
    deployment: Deployment,
    submission_id: str,
    tar: Iterable[bytes],
    *,
    sha256: str,
    n_params: int | None,
) -> checkpoints.CheckpointReceipt:
    """Restore a submission's last checkpoint from a tar with that hash. Raises Refusal."""
    run = _last_frozen(deployment.store, submission_id)
    with deployment.store.read() as tx:
        n_params = tx.submissions.get(submission_id).n_params or n_params
    if n_params is None:
        raise Refusal("n_params_unknown", "the run was never graded, so send X-Prism-N-Params")
    parked, max_params = _parked(deployment.home, run), min(n_params, run.subject.plan.max_params)
    try:
        with parked.receive("admin_upload", max_params=max_params) as staging:
            unpack(tar, staging, sha256=sha256)
    except checkpoints.BadArtifact as error:
        raise Refusal("integrity", str(error)) from None
    except OSError as error:
        message = f"the checkpoint could not be written: {error.strerror}"
        raise Refusal("receive_failed", message, status=500) from None
    return parked.receipt()


def unpack(tar: Iterable[bytes], staging: checkpoints.Staging, *, sha256: str) -> None:
    """Raises BadArtifact unless the tar is a flat checkpoint folder with that hash."""
    digest = hashlib.sha256()
    max_bytes = checkpoints.budget_bytes(staging.max_params) + TAR_OVERHEAD_BYTES
    chunks = _metered(tar, digest.update, max_bytes)
    stream = TarStream(
        chunks,
        not_a_tar=checkpoints.BadArtifact("the upload is not an uncompressed tar"),
        cut_short=checkpoints.BadArtifact("the upload is cut short, or is not an uncompressed tar"),
    )
    for member in stream.members():
        if member.type in (tarfile.XHDTYPE, tarfile.XGLTYPE) and member.size >= 0:
            stream.skip(member)  # times and owners, which we drop
        elif kind_of(member) in ("file", "escaping"):
            # `admit` refuses all but a checkpoint's names.
            with staging.admit(member.name.removeprefix("./"), member.size).open("xb") as file:
                file.writelines(stream.content(member))
        elif not (member.isdir() and member.name == "."):
            raise checkpoints.BadArtifact(f"{member.name!r} is a link, a folder or no regular file")
    for _ in chunks:  # the hash also covers the padding after the last member
        pass
    if digest.hexdigest() != sha256:
        raise checkpoints.BadArtifact("the upload does not have the hash in X-Prism-Sha256")


def _metered(
    chunks: Iterable[bytes], observe: Callable[[bytes], None], max_bytes: int
) -> Iterator[bytes]:
    total = 0
    for chunk in chunks:
        if (total := total + len(chunk)) > max_bytes:
            raise checkpoints.BadArtifact(f"the upload is over its budget of {max_bytes:,} bytes")
        observe(chunk)
        yield chunk


def _last_frozen(store: Store, submission_id: str) -> Run:
    with store.read() as tx:
        tx.submissions.get(submission_id)
        counted = (r for r in tx.runs.of(submission_id) if not r.audit_id or r.state == "harvested")
        frozen = [run for run in counted if run.checkpoint_sha256]
    if not frozen:
        raise Refusal("not_found", "no run of this submission has frozen a checkpoint", status=404)
    return frozen[-1]


def _parked(home: Home, run: Run) -> checkpoints.ParkedCheckpoint:
    files = home.run_files(run)
    return checkpoints.ParkedCheckpoint(
        run.submission_id, files.checkpoint, files.receipts, run.checkpoint_sha256
    )


@contextmanager
def staged_checkpoint(
    deployment: Deployment, submission_id: str, *, may_use_cpu: bool = False
) -> Iterator[tuple[RunFolder, Harvest | None]]:
    """Yields the inputs of a pod that examines parked weights, and their run's evidence if any.

    The pod may install only the packages that the weights were trained with.
    """
    with deployment.store.read() as tx:
        if tx.submissions.find(submission_id) is None:
            raise PrismError(f"{submission_id!r} is neither hf:<name> nor a known submission id")
        run, bundle = tx.runs.latest(submission_id), tx.submissions.bundle(submission_id)
    if run is None or run.checkpoint_sha256 is None:
        raise PrismError(f"submission {submission_id} has no checkpoint")
    verify_parked(deployment.home, run)
    gpus = 0 if may_use_cpu else min(1, deployment.settings.gpus_needed)  # an exam takes one
    files = deployment.home.run_files(run)
    harvest = Harvest.read(files.evidence) if run.state == "harvested" else None
    subject = run.subject.model_copy(update={"corpus": deployment.located(run.subject.corpus)})
    if harvest and subject.packages:
        same = subject.packages.model_copy(update={"same_as": harvest.downloads})
        subject = subject.model_copy(update={"packages": same})
    order = run.order.model_copy(update={"gpus": gpus, "subject": subject})
    with staged_inputs(deployment, order, bundle) as inputs:
        index = CheckpointIndex.read(files.checkpoint / CHECKPOINT_INDEX)
        inputs.checkpoint.mkdir()
        stored = (index.tokenizer_file, *index.shards)
        for name in (CHECKPOINT_INDEX, *(each.name for each in stored)):
            link_or_copy(files.checkpoint / name, inputs.checkpoint / name)
        yield inputs, harvest
