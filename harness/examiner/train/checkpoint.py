"""Freezes the weights that a jail streams out: the final checkpoint, and snapshots on the way.

The examiner writes every file itself, as safetensors. No path, link or pickle made in a jail is
ever opened, and the size is known and bounded before the first byte is written.
"""

import hashlib
import json
import struct
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.corpus import file_sha256
from harness.examiner.session import Session
from harness.examiner.size import check_range, count_parameters
from harness.examiner.tokenizer import Tokenizer
from harness.examiner.train.meter import Meter
from harness.protocol import claims
from harness.protocol.layout import CHECKPOINT_INDEX, TOKENIZER_FILE, RunFolder
from harness.protocol.order import Order, Submitted
from harness.protocol.report import Budget, CheckpointIndex, RunFailed, Snapshots, StoredFile

SPACED = 9
"""How many snapshots are log-spaced. With the start, half the FLOPs and the end, there are 12."""
FREE_S, FREE_BYTES_PER_S = 2.0, 100e6
"""These bound the time refunded for a snapshot, or a slow one would be free training time."""


def receive_checkpoint(
    session: Session, weights: claims.Weights, destination: Path, order: Order, tokenizer: Tokenizer
) -> CheckpointIndex:
    assert isinstance(order.subject, Submitted)
    names = {tensor.name for tensor in weights.tensors}
    if len(names) < len(weights.tensors) or not names.issuperset(weights.aliases.values()):
        raise session.failure("protocol", "the jail named its tensors inconsistently")
    n_params = count_parameters(weights.tensors)
    check_range(n_params, order.subject.plan, "checkpoint")

    destination.mkdir(parents=True, exist_ok=True)
    shards = [
        _write(destination / f"checkpoint.shard{number:02}.safetensors", _shard(session, tensors))
        for number, tensors in enumerate(_split(weights.tensors, order.limits.shard_bytes))
    ]
    index = CheckpointIndex(
        shards=shards,
        aliases=weights.aliases,
        n_params=n_params,
        tokenizer=tokenizer.report,
        tokenizer_file=_write(destination / TOKENIZER_FILE, iter([tokenizer.data])),
    )
    index.write(destination / CHECKPOINT_INDEX)
    return index


def read_index(folder: Path) -> CheckpointIndex:
    """Read a checkpoint's index, and make its folder readable to a jail whatever the umask was."""
    folder.chmod(0o755)
    for path in folder.iterdir():
        path.chmod(0o644)
    return CheckpointIndex.read(folder / CHECKPOINT_INDEX)


def open_checkpoint(folder: Path) -> CheckpointIndex:
    """Read a checkpoint's index and check every file's hash, since the files may have travelled."""
    index = read_index(folder)
    for stored in (*index.shards, index.tokenizer_file):
        path = folder / stored.name
        if not path.is_file() or file_sha256(path) != stored.sha256:
            raise RunFailed("assets", "bad_checkpoint", f"{stored.name} is missing or altered")
    return index


def _split(tensors: Sequence[claims.TensorSpec], shard_bytes: int) -> list[list[claims.TensorSpec]]:
    shards: list[list[claims.TensorSpec]] = [[]]
    size = 0
    for tensor in tensors:
        if size and size + tensor.size > shard_bytes:
            shards.append([])
            size = 0
        shards[-1].append(tensor)
        size += tensor.size
    return shards


def _shard(session: Session, tensors: Sequence[claims.TensorSpec]) -> Iterator[bytes | bytearray]:
    layout, size = {}, 0
    for tensor in tensors:
        span = [size, size + tensor.size]
        layout[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": span}
        size += tensor.size
    header = json.dumps(layout).encode()
    header += b" " * (-len(header) % 8)
    yield struct.pack("<Q", len(header)) + header
    yield from session.chunks(size)


def _write(path: Path, pieces: Iterator[bytes | bytearray]) -> StoredFile:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for piece in pieces:
            digest.update(piece)
            file.write(piece)
        return StoredFile(name=path.name, bytes=file.tell(), sha256=digest.hexdigest())


class Snapshotter:
    """Takes weight snapshots during training, from which the exam measures the learning curve."""

    def __init__(self, folder: RunFolder, order: Order, meter: Meter, tokenizer: Tokenizer) -> None:
        assert isinstance(order.subject, Submitted)
        self._folder, self._order, self._meter, self._tokenizer = folder, order, meter, tokenizer
        self._wanted = order.subject.snapshots
        self._taken: list[Budget] = []
        self._steps: set[int] | None = None
        self._past_half = False

    def take_if_due(self, session: Session, rows: int) -> None:
        """Take a snapshot if one is due. Call it when the jail asks for a batch, between steps."""
        budget = self._meter.budget()
        if not self._wanted or not self._is_due(budget, rows):
            return
        started = time.monotonic()
        session.send("snapshot")
        weights, _ = session.expect(claims.Weights)
        destination = self._folder.snapshot(len(self._taken))
        receive_checkpoint(session, weights, destination, self._order, self._tokenizer)
        self._taken.append(budget)
        allowed_s = FREE_S + sum(tensor.size for tensor in weights.tensors) / FREE_BYTES_PER_S
        pause_s = min(time.monotonic() - started, allowed_s)
        self._meter.discount(pause_s)
        session.extend(pause_s)

    def finish(self, final: Budget) -> None:
        if self._wanted:
            Snapshots(taken=self._taken, final=final).write(self._folder.snapshot_list)

    def _is_due(self, budget: Budget, rows: int) -> bool:
        if self._meter.stop_after:
            return not self._taken
        if self._steps is None:  # log-spaced up to where the first batch size would end the run
            step_flops = max(1.0, rows * self._meter.seq_len * budget.flops_per_token)
            last = min(budget.steps_cap, budget.flops_cap / step_flops)
            self._steps = {0, *(round(last ** (n / SPACED)) for n in range(SPACED))}
        reaches_half = budget.spend_fraction >= 0.5 and not self._past_half
        self._past_half |= reaches_half
        return reaches_half or budget.steps in self._steps
