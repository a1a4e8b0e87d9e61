"""Freezes the weights that a jail streams out.

The examiner writes every file itself, as safetensors. No path, link or pickle made in a jail is
ever opened, and the size is known and bounded before the first byte is written.
"""

import hashlib
import json
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.corpus import file_sha256
from harness.examiner.session import Session
from harness.examiner.size import check_range, count_parameters
from harness.examiner.tokenizer import Tokenizer
from harness.protocol import claims
from harness.protocol.layout import CHECKPOINT_INDEX, TOKENIZER_FILE
from harness.protocol.order import Order, Submitted
from harness.protocol.report import CheckpointIndex, RunFailed, StoredFile


def receive_checkpoint(
    session: Session, weights: claims.Weights, destination: Path, order: Order, tokenizer: Tokenizer
) -> CheckpointIndex:
    assert isinstance(order.subject, Submitted)
    names = {tensor.name for tensor in weights.tensors}
    if len(names) < len(weights.tensors) or not names.issuperset(weights.aliases.values()):
        raise session.failure("protocol", "the jail named its tensors inconsistently")
    n_params = count_parameters(weights.tensors)
    check_range(n_params, order.subject.plan, "checkpoint")

    destination.mkdir(parents=True)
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
    """Also lets the jail's user read the folder, whatever the umask was."""
    folder.chmod(0o755)
    for path in folder.iterdir():
        path.chmod(0o644)
    return CheckpointIndex.read(folder / CHECKPOINT_INDEX)


def open_checkpoint(folder: Path) -> CheckpointIndex:
    """Re-hash a frozen checkpoint, which may have travelled."""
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
