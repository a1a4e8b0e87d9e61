"""Run one phase of the order in a run folder.

    python -m harness.examiner train FOLDER    # ends with a frozen checkpoint
    python -m harness.examiner exam FOLDER     # once the master has staged exam.json

Nothing waits between the two, so a master that is away for a day loses no run.
"""

import shutil
import sys
from pathlib import Path

from harness.doctor.bench import Unproven
from harness.doctor.diagnosis import prove_gpus
from harness.examiner.exam.phase import run_exam
from harness.examiner.heartbeat import Heartbeat
from harness.examiner.train.phase import check_disk, train
from harness.protocol.layout import RunFolder
from harness.protocol.order import Host, Order, Phase
from harness.protocol.report import RunFailed

FAILED = 3


def check_host(phase: Phase, folder: RunFolder, order: Order, heartbeat: Heartbeat) -> None:
    """Check the disk and GPUs before miner code runs, so a bad host is never blamed on a miner."""
    if phase == "train":
        check_disk(folder, order)
    if order.gpus:
        heartbeat.detail = "checking the GPUs"
        try:
            prove_gpus(folder)
        except Unproven as error:
            raise RunFailed("host", "no_gpu", str(error)) from None


def run_phase(phase: Phase, folder: RunFolder) -> int:
    folder.results.mkdir(exist_ok=True)
    try:
        with Heartbeat(folder.status(phase)) as heartbeat:
            try:
                order = Host.read(folder.host).localise(Order.read(folder.order))
                check_host(phase, folder, order, heartbeat)
                run = train if phase == "train" else run_exam
                run(folder, order, heartbeat)
            finally:
                shutil.rmtree(folder.scratch, ignore_errors=True)
    except RunFailed:
        return FAILED
    return 0


if __name__ == "__main__":
    match sys.argv[1:]:
        case [("train" | "exam") as phase, root]:
            sys.exit(run_phase("train" if phase == "train" else "exam", RunFolder(Path(root))))
        case _:
            sys.exit(__doc__)
