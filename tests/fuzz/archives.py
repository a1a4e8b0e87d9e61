"""Archives that reach the master's disk: a checkpoint's upload, a job's reply and the pin."""

import functools
import gzip
import hashlib
import json
import tempfile
from pathlib import Path

from prism_resources.checkpoints import BadArtifact, ParkedCheckpoint
from prism_resources.compute.verda.job_server import RETURNED, reply_of
from prism_resources.compute.verda.jobs import BadReply, unpack_reply
from prism_resources.pin.archive import BadArchive, read_archive
from prism_resources.pin.tree import list_tree, write_tree
from prism_services.runs.checkpoints import unpack
from tests.fuzz.harness import Target
from tests.fuzz.mutations import changed_json, changed_tar, changed_zip, sometimes_damaged
from tests.support.checkpoints import write_checkpoint

RESULTS = {"results/train.status.json": b"{}", "results/train.log": b"x" * 700}
TREE = {"top/a.py": b"a = 1\n", "top/b/c.py": b"c = 2\n" * 100, "top/b/d": b"", "top/.e": b"e"}


@functools.cache
def checkpoint_files():
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_checkpoint(Path(scratch, "checkpoint"))
        return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def in_pieces(rng, data):
    size = rng.choice([7, 511, 512, 1 << 20])
    return [data[at : at + size] for at in range(0, len(data), size)]


def make_upload(rng):
    return in_pieces(rng, changed_tar(rng, checkpoint_files()))


def read_upload(pieces, folder):
    berth = ParkedCheckpoint("id", folder / "parked/run-1", folder / "papers", None)
    try:
        with berth.receive("admin_upload", max_params=16) as staging:
            unpack(pieces, staging, sha256=hashlib.sha256(b"".join(pieces)).hexdigest())
    except BadArtifact:
        assert not any(berth.checkpoint.parent.iterdir()), "a refusal left files"
        raise
    berth.verify()


def make_reply(rng):
    return in_pieces(rng, changed_json(rng, json.loads(reply_of(RESULTS))))


def read_reply(pieces, folder):
    unpack_reply(pieces, folder / "reply")
    written = {path for path in folder.rglob("*") if not path.is_dir()}
    assert written <= {folder / "reply" / name for name in RETURNED}


def make_pin(rng):
    if rng.random() < 0.5:
        return changed_zip(rng, TREE)
    return sometimes_damaged(rng, gzip.compress(changed_tar(rng, TREE), 1, mtime=0))


def read_pin(data, folder):
    (folder / "archive").write_bytes(data)
    files = read_archive(folder / "archive")
    write_tree(folder / "tree", files.items())
    assert list_tree(folder / "tree").keys() == files.keys()


TARGETS = {
    "checkpoint-tar": Target(make_upload, read_upload, BadArtifact, 60),
    "verda-reply": Target(make_reply, read_reply, BadReply, 60),
    "pin-archive": Target(make_pin, read_pin, BadArchive, 100),
}
