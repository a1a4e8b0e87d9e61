"""The tests' Lium and Verda, with pods that replay a recording and train nothing."""

import json
import sys
import tarfile
import threading
from collections.abc import Sequence
from pathlib import Path

from benchmarks.soak import replay
from benchmarks.soak.recordings import Recording
from prism_resources.compute.verda.job_server import RETURNED, reply_of
from tests.fakes.lium import FakeLium, host
from tests.fakes.verda import FakeVerda, Job

PHASE_S = 5


class ReplayingVerda(FakeVerda):
    def __init__(self, root: Path, recordings: Sequence[Recording]) -> None:
        super().__init__(root)
        self._recordings = recordings

    def run(self, job: Job) -> None:
        job.status = "Inference"
        threading.Timer(2 * PHASE_S, self._end, [job]).start()

    def _end(self, job: Job) -> None:
        with tarfile.open(job.request) as shipment:
            order = json.load(shipment.extractfile("run/order.json"))
            choice = int(shipment.extractfile(f"run/tree/{replay.CHOICE}").read())
        job.request.unlink()
        folder = self._recordings[choice].folder
        files = replay.replayed(folder, "train", order) | replay.replayed(folder, "exam", order)
        job.complete(reply_of({name: files[name] for name in RETURNED}))


def roomy_lium(folder: Path) -> FakeLium:
    """Each of its pods is a real sshd."""
    lium = FakeLium(folder)
    lium.executors = [host(f"host-{number}") for number in range(8)]
    return lium


def replaying_python(folder: Path, recordings: Sequence[Recording]) -> Path:
    """For `PRISM_POD_PYTHON`. The real `bootstrap.sh` calls it as `-P -m harness.pod PHASE`."""
    folders = " ".join(str(each.folder) for each in recordings)
    path = folder / "python"
    path.write_text(
        f'#!/bin/sh\n[ "$3" = harness.pod ] || exit 0\nsleep {PHASE_S}\n'
        f'exec {sys.executable} -I -S {replay.__file__} "$4" {folders}\n'
    )
    path.chmod(0o755)
    return path
