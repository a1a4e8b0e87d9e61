"""Packs a shipment: one tar with everything that a bare machine needs for a run."""

import io
import json
import shlex
import sys
import tarfile
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import harness
from harness.pod import CORPUS, MANIFEST, ShipmentManifest
from harness.protocol.layout import RunFolder
from harness.protocol.order import Host, Order, Submitted
from prism_core.errors import OperatorFault
from prism_resources.settings import Settings

HARNESS = Path(harness.__file__).parent
BLOCK_BYTES = 256 << 10


def write_shipment(
    settings: Settings, inputs: Path, out: BinaryIO, *, for_here: bool = False
) -> None:
    """Streams `harness/`, `run/` and `bootstrap.sh` to `out`, which needs only `write`.

    In the unpacked folder, `sh bootstrap.sh PHASE` runs a phase to its end. The script comes last,
    so a truncated tar cannot run. With `for_here`, the shipment runs on this Python, and downloads
    and installs nothing.
    """
    run, recipe = RunFolder(inputs), settings.recipe
    subject = Order.read(run.order).subject
    cut = subject.corpus if isinstance(subject, Submitted) and not run.checkpoint.exists() else None
    is_hosted = cut and cut.sha256 == recipe.dataset_sha256 and not for_here
    url = recipe.dataset_url if is_hosted else None
    shipped = Path(cut.path) if cut and not url else None
    if shipped and not shipped.is_file():
        raise OperatorFault(f"the corpus {shipped} is missing")
    python = sys.executable if for_here else settings.pod_python
    manifest = ShipmentManifest(python=python, corpus_url=url, installs=not for_here)
    script = (HARNESS / "pod" / "bootstrap.sh").read_text(encoding="utf-8")
    with tarfile.open(fileobj=out, mode="w|", bufsize=BLOCK_BYTES) as tar:
        tar.copybufsize = BLOCK_BYTES  # type: ignore[attr-defined]
        tar.add(HARNESS, "harness", filter=_source)
        tar.add(inputs, "run", filter=_input)
        if shipped:
            tar.add(shipped.resolve(), f"run/{CORPUS}", filter=_plain)
        _add_text(tar, "run/host.json", Host().model_dump_json())
        _add_text(tar, MANIFEST, json.dumps(manifest))
        _add_text(tar, "bootstrap.sh", script.replace("@PYTHON@", shlex.quote(python)))


def _source(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if "__pycache__" in PurePosixPath(member.name).parts else _plain(member)


def _input(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if member.name == "run/host.json" else _plain(member)


def _plain(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Resets owner and mode, so a jail's user can read shared files but not enter `run/`."""
    mode = 0o700 if member.name == "run" else 0o755 if member.mode & 0o100 else 0o644
    member.uid, member.gid, member.uname, member.gname, member.mode = 0, 0, "", "", mode
    member.mtime = int(member.mtime)  # a fraction would cost each file an extended header
    return member


def _add_text(tar: tarfile.TarFile, name: str, text: str) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(data := text.encode())
    tar.addfile(member, io.BytesIO(data))
