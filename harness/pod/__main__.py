"""Prepare this machine, then become the examiner. `bootstrap.sh` runs it:

python -m harness.pod train|exam
"""

import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from harness.pod import CORPUS, MANIFEST, NotReady, ShipmentManifest, hardware, install
from harness.pod.progress import Progress

PASSED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
"""The only variables that child processes inherit, so none gets a provider's credential."""
PROOF_S = 180
FAILED = 3


def prepare(phase: str, run: Path, manifest: ShipmentManifest, progress: Progress) -> None:
    """Check and equip the machine. The checks come before the large downloads."""
    order, host = _read(run / "order.json"), _read(run / "host.json")
    index, gpus = order["package_index"], order.get("gpus", 0)
    doctor = [manifest["python"], "-P", "-m", "harness.doctor"]
    if phase == "train":
        hardware.require_room(run, order.get("free_disk_bytes", 0))
    if gpus:
        hardware.require_gpus(gpus)
    if order["jail"] != "none" and not host.get("jail"):
        # The seccomp jail may hold without a tool that failed to install.
        trouble = install.install_tools(progress) if manifest["installs"] else None
        install.install_libraries(manifest, install.FOR_THE_JAIL, index, progress)
        progress.detail = "checking the jail"
        if reason := install.attempt([*doctor, "--choose", str(run)], PROOF_S):
            raise NotReady("jail", "no_jail", " ".join(filter(None, (reason, trouble))))
    if gpus and phase == "train":  # the examiner proves them too, but only after the downloads
        install.install_libraries(manifest, install.FOR_THE_JAIL | install.TORCH, index, progress)
        progress.detail = "checking the GPUs"
        if reason := install.attempt([*doctor, "--gpus", str(run)], PROOF_S):
            raise NotReady("host", "no_gpu", reason)
    if gpus and manifest["installs"]:
        install.install_compiler(progress)
    install.install_libraries(
        manifest, install.FOR_THE_JAIL | install.TORCH | install.FOR_THE_RUN, index, progress
    )
    if phase == "train" and order["subject"]["kind"] == "submitted":
        if manifest["corpus_url"] and not (run / CORPUS).exists():
            sha256 = order["subject"]["corpus"]["sha256"]
            install.download(manifest["corpus_url"], sha256, run / CORPUS, progress)
        host = {**_read(run / "host.json"), "corpus": str(run / CORPUS)}
        (run / "host.json").write_text(json.dumps(host), encoding="utf-8")


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def main(phase: str) -> NoReturn:
    root = Path.cwd()
    run, manifest = root / "run", _read(root / MANIFEST)
    kept = {name: os.environ[name] for name in PASSED_VARIABLES if name in os.environ}
    os.environ.clear()
    os.environ.update(kept, PYTHONPATH=str(root))
    try:
        with Progress(run / "results" / f"{phase}.status.json") as progress:
            prepare(phase, run, manifest, progress)
    except NotReady:
        sys.exit(FAILED)
    python = manifest["python"]
    os.execvp(python, [python, "-P", "-m", "harness.examiner", phase, str(run)])


if __name__ == "__main__":
    main(sys.argv[1])
