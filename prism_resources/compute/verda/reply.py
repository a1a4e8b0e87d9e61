"""Unpacks a job's reply as it arrives. The miner owns the container, so none of it is trusted."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from harness.protocol.order import Order, Phase, Submitted
from prism_core.archive_members import kind_of
from prism_resources.archives import TarStream
from prism_resources.checkpoints import BYTES_PER_PARAMETER
from prism_resources.compute import MAX_RESULT_BYTES
from prism_resources.compute.verda.job_server import CARRIED, RESULTS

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
