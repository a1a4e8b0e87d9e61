"""Run one phase of the order in a run folder.

    python -m harness.examiner train FOLDER    # ends with a frozen checkpoint
    python -m harness.examiner exam FOLDER     # once the master has staged exam.json

Nothing waits between the two, so a master that is away for a day loses no run.
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from harness.examiner.heartbeat import Heartbeat
from harness.examiner.sitting import sit_exam
from harness.examiner.training import train
from harness.protocol.layout import RunFolder
from harness.protocol.order import Host, Order, Phase
from harness.protocol.report import RunFailed

PHASES: dict[Phase, Callable[[RunFolder, Order, Heartbeat], None]] = {
    "train": train,
    "exam": sit_exam,
}
FAILED = 3


def run_phase(phase: Phase, folder: RunFolder) -> int:
    folder.results.mkdir(exist_ok=True)
    try:
        with Heartbeat(folder.status(phase)) as heartbeat:
            try:
                order = Host.read(folder.host).localise(Order.read(folder.order))
                PHASES[phase](folder, order, heartbeat)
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
