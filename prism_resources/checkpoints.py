"""Receives untrusted checkpoints. There is no other way for one to reach the master's disk.

Files arrive in a staging folder, each under a name and a size that were checked first. They are
parked, which is moved to their lasting place, only once they agree with their index. Nothing is
unpickled, or held in memory whole. A pruned checkpoint keeps its index, with a marker beside it.

A checkpoint is parked in `artifacts/<id>/run-<n>/`. Beside it, `run-<n>.receipt/` holds
`MANIFEST.json` and `RECEIPT.json`, which are the records of those names below.
"""

import contextlib
import re
import shutil
import stat
import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from harness.corpus import file_sha256
from harness.examiner.size import count_parameters
from harness.protocol.claims import TensorSpec
from harness.protocol.layout import CHECKPOINT_INDEX, TOKENIZER_FILE
from harness.protocol.message import Message
from harness.protocol.report import CheckpointIndex, StoredFile
from prism_core.errors import OperatorFault, Refusal
from prism_core.record import Record
from prism_resources.compute import Compute, TooLarge
from prism_resources.files import sync, write_file

MANIFEST, RECEIPT, PRUNED = "MANIFEST.json", "RECEIPT.json", "PRUNED.json"
BYTES_PER_PARAMETER = 12
MAX_INDEX_BYTES, MAX_TOKENIZER_BYTES, MAX_HEADER_BYTES = 16 << 20, 64 << 20, 16 << 20
ALLOWANCE_BYTES = MAX_INDEX_BYTES + MAX_TOKENIZER_BYTES + MAX_HEADER_BYTES
"""Added to the weights' budget, for the files that do not grow with the model."""
MAX_SHARDS = 256
SHARD = re.compile(r"checkpoint\.shard[0-9]{2,3}\.safetensors")

Source = Literal["local_harvest", "ssh_harvest", "verda_harvest", "admin_upload"]


class BadArtifact(OperatorFault):
    """A checkpoint was refused. The message names no path on the master."""


class CheckpointPruned(Refusal):
    """A checkpoint's weights were removed on purpose. It is neither damage nor a miner's fault."""

    def __init__(self, when: datetime) -> None:
        message = f"the checkpoint was pruned on {when:%Y-%m-%d}, and only its hashes are kept"
        super().__init__("pruned", message, status=410)


class PruningMarker(Record):
    pruned_at: datetime


class CheckpointManifest(Record):
    format: Literal[1] = 1
    sha256: str
    """Of the index, which holds the hash of every other file."""
    bytes: int
    """Of all files."""
    path: str
    """The folder, from the artifact directory."""
    n_params: int
    files: list[StoredFile]


class CheckpointReceipt(CheckpointManifest):
    submission_id: str
    source: Source
    staged_at_unix: int


class _Tensor(Message):
    dtype: str
    shape: list[int] = Field(max_length=8)
    data_offsets: tuple[int, int]


Document = TypeVar("Document", bound=CheckpointManifest)
HEADER = TypeAdapter(dict[str, _Tensor])


def budget_bytes(n_params: int) -> int:
    return n_params * BYTES_PER_PARAMETER + ALLOWANCE_BYTES


class Staging:
    """A checkpoint on its way in, of at most `max_params` parameters."""

    def __init__(self, folder: Path, max_params: int) -> None:
        self.folder, self.max_params = folder, max_params
        self._sizes: dict[str, int] = {}

    def admit(self, name: str, size: int) -> Path:
        """Checks a file's name and size against the budget, and returns where to write it."""
        limits = {CHECKPOINT_INDEX: MAX_INDEX_BYTES, TOKENIZER_FILE: MAX_TOKENIZER_BYTES}
        if name not in limits and not SHARD.fullmatch(name):
            raise BadArtifact(f"{name[:100]!r} is no file of a flat checkpoint folder")
        if name in self._sizes:
            raise BadArtifact(f"{name} comes twice")
        if len(self._sizes) == MAX_SHARDS + len(limits):
            raise BadArtifact(f"a checkpoint has {MAX_SHARDS} shards at most")
        budget = budget_bytes(self.max_params)
        room = min(budget - sum(self._sizes.values()), limits.get(name, budget))
        if not 0 <= size <= room:
            raise BadArtifact(
                f"{name} has {size:,} bytes, and a checkpoint of {self.max_params:,} parameters "
                f"leaves it {max(room, 0):,}"
            )
        self._sizes[name] = size
        return self.folder / name

    def index(self) -> CheckpointIndex:
        """Reads the received index, and lowers the budget to the index's parameter count."""
        index = read_index(self.folder)
        if not 0 <= index.n_params <= self.max_params:
            claimed = f"{CHECKPOINT_INDEX} claims {index.n_params:,} parameters"
            raise BadArtifact(f"{claimed}, and the limit is {self.max_params:,}")
        self.max_params = index.n_params
        return index


@dataclass(frozen=True)
class ParkedCheckpoint:
    """Where one run's checkpoint is parked."""

    submission_id: str
    checkpoint: Path
    receipts: Path
    """The folder of the manifest and receipt, kept apart as the checkpoint is handed on whole."""
    sha256: str | None
    """The hash that the store has recorded, if any. No other checkpoint is then accepted."""

    @contextlib.contextmanager
    def receive(
        self, source: Source, *, max_params: int, incoming: Path | None = None
    ) -> Iterator[Staging]:
        """Yields a staging folder, then checks and parks its files. A refusal leaves nothing.

        With `incoming` as that folder, what has arrived outlasts any other fault.
        """
        self.checkpoint.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".staging-", dir=self.checkpoint.parent) as scratch:
            staging = Staging(incoming or Path(scratch, "checkpoint"), max_params)
            staging.folder.mkdir(exist_ok=True)
            try:
                yield staging
                staging.index()
                manifest = self._survey(staging.folder)
            except (BadArtifact, TooLarge):
                shutil.rmtree(staging.folder)
                raise
            receipt = CheckpointReceipt(
                **dict(manifest),
                submission_id=self.submission_id,
                source=source,
                staged_at_unix=int(time.time()),
            )
            for name, document in ((MANIFEST, manifest), (RECEIPT, receipt)):
                write_file(self.receipts / name, document.model_dump_json(indent=2).encode())
            self._park(staging.folder)  # last, so that whatever is parked has its receipt

    def receipt(self) -> CheckpointReceipt:
        """Returns the receipt as it was written, without checking the files against it."""
        return self._document(RECEIPT, CheckpointReceipt)

    def verify(self) -> CheckpointReceipt:
        """Hashes every file again, and returns the receipt if it still describes them."""
        if when := pruned_at(self.checkpoint):
            raise CheckpointPruned(when)
        receipt, found = self.receipt(), self._survey(self.checkpoint)
        if self._document(MANIFEST, CheckpointManifest) != found:
            raise BadArtifact(f"{MANIFEST} does not describe the parked checkpoint")
        truthful = receipt.model_copy(update={**dict(found), "submission_id": self.submission_id})
        if receipt != truthful:
            raise BadArtifact(f"{RECEIPT} does not describe the parked checkpoint")
        return receipt

    def _document(self, name: str, kind: type[Document]) -> Document:
        try:
            return kind.model_validate_json((self.receipts / name).read_bytes())
        except (FileNotFoundError, ValidationError):
            raise BadArtifact(f"{name} is missing, damaged or of an unknown format") from None

    def _park(self, staged: Path) -> None:
        for path in (*staged.iterdir(), staged):
            sync(path)
        if not self.checkpoint.exists():
            staged.rename(self.checkpoint)
            sync(self.checkpoint.parent)
            return
        # A repair. File by file, so that a reader never finds the folder gone.
        for path in self.checkpoint.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif not (staged / path.name).exists():
                path.unlink()
        for path in list(staged.iterdir()):
            path.replace(self.checkpoint / path.name)
        staged.rmdir()

    def _survey(self, folder: Path) -> CheckpointManifest:
        index_file = _measure(folder / CHECKPOINT_INDEX)
        if self.sha256 not in (None, index_file.sha256):
            raise BadArtifact(f"{CHECKPOINT_INDEX} is not the one that this run was examined on")
        index = read_index(folder)
        files = [index_file, *index.shards, index.tokenizer_file]
        if extra := {path.name for path in folder.iterdir()} - {file.name for file in files}:
            raise BadArtifact(f"{min(extra)!r} is not in the index")
        for stored in files[1:]:
            if _measure(folder / stored.name) != stored:
                raise BadArtifact(f"{stored.name} does not match its index")
        n_params = sum(count_parameters(_tensors(folder / shard.name)) for shard in index.shards)
        if n_params != index.n_params:
            raise BadArtifact(
                f"the shards hold {n_params:,} parameters; the index claims {index.n_params:,}"
            )
        return CheckpointManifest(
            sha256=index_file.sha256,
            bytes=sum(file.bytes for file in files),
            path=f"{self.submission_id}/{self.checkpoint.name}",
            n_params=n_params,
            files=files,
        )


def weights_in(folder: Path) -> list[Path]:
    """Returns the files that pruning removes from a parked checkpoint."""
    return [*folder.glob("checkpoint.shard*.safetensors"), *folder.glob(TOKENIZER_FILE)]


def prune(folder: Path) -> None:
    """Removes the weights. The marker is first, so a crash leaves nothing that looks damaged."""
    if not pruned_at(folder):
        marker = PruningMarker(pruned_at=datetime.now(UTC).replace(microsecond=0))
        write_file(folder / PRUNED, marker.model_dump_json().encode())
    for path in weights_in(folder):
        path.unlink()


def pruned_at(folder: Path) -> datetime | None:
    try:
        return PruningMarker.model_validate_json((folder / PRUNED).read_bytes()).pruned_at
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        return None


def _measure(path: Path) -> StoredFile:
    if not path.exists() or not stat.S_ISREG(path.lstat().st_mode):
        raise BadArtifact(f"{path.name} is missing, or is not a regular file")
    return StoredFile(name=path.name, bytes=path.stat().st_size, sha256=file_sha256(path))


def read_index(folder: Path) -> CheckpointIndex:
    try:
        index = CheckpointIndex.read(folder / CHECKPOINT_INDEX)
    except (FileNotFoundError, ValidationError):
        raise BadArtifact(f"{CHECKPOINT_INDEX} is missing or unreadable") from None
    names = {shard.name for shard in index.shards if SHARD.fullmatch(shard.name)}
    if len(names) != len(index.shards) or index.tokenizer_file.name != TOKENIZER_FILE:
        raise BadArtifact(f"{CHECKPOINT_INDEX} lists a file twice, or one that no checkpoint has")
    return index


def _tensors(shard: Path) -> list[TensorSpec]:
    """Returns the tensors in a safetensors header, which must account for every later byte."""
    malformed = BadArtifact(f"{shard.name} is not a well-formed safetensors file")
    with shard.open("rb") as file:
        try:
            (header_bytes,) = struct.unpack("<Q", file.read(8))
            if header_bytes > MAX_HEADER_BYTES:
                raise malformed
            header = HEADER.validate_json(file.read(header_bytes))
            tensors = [TensorSpec(name=k, dtype=v.dtype, shape=v.shape) for k, v in header.items()]
        except (struct.error, ValidationError):
            raise malformed from None
    end = 0
    for tensor in sorted(tensors, key=lambda each: header[each.name].data_offsets):
        if header[tensor.name].data_offsets != (end, end + tensor.size):
            raise malformed
        end += tensor.size
    if 8 + header_bytes + end != shard.stat().st_size:
        raise malformed
    return tensors


def pull_files(
    compute: Compute, pod_id: str, staging: Staging, on_index: Callable[[Path], None] | None = None
) -> None:
    """Downloads what the staging folder lacks of a pod's checkpoint, a file at a time.

    The index comes first. It limits what else is fetched and holds every file's hash, so the
    weights are fixed by the time that `on_index` is called.
    """
    for unfinished in staging.folder.glob(".*"):  # what a killed download left
        shutil.rmtree(unfinished)

    def fetch(name: str, max_bytes: int) -> None:
        destination = staging.folder / name
        if destination.exists():
            return
        if not compute.fetch(pod_id, f"checkpoint/{name}", destination, max_bytes=max_bytes):
            raise BadArtifact(f"pod {pod_id} has no {name}")

    staging.admit(CHECKPOINT_INDEX, MAX_INDEX_BYTES)
    fetch(CHECKPOINT_INDEX, MAX_INDEX_BYTES)
    index = staging.index()
    files = (*index.shards, index.tokenizer_file)
    for stored in files:  # all of them, before the first is asked for
        staging.admit(stored.name, stored.bytes)
    if on_index:
        on_index(staging.folder / CHECKPOINT_INDEX)
    for stored in files:
        fetch(stored.name, stored.bytes)
