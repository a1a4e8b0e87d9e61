"""Started in a jail by the examiner: python -m harness.runner SOCKET_FD"""

import os
import sys
import traceback

from harness.runner.answering import serve_checkpoint, serve_pretrained
from harness.runner.devices import gpu_type
from harness.runner.link import Link
from harness.runner.training import train

JOBS = {"train": train, "rebuild": serve_checkpoint, "pretrained": serve_pretrained}


def main(descriptor: int) -> None:
    link = Link(descriptor)
    job, _ = link.ask("ready", gpu_type=gpu_type())
    try:
        JOBS[job["kind"]](link, job)
    except BaseException as error:  # noqa: BLE001  (miner code may raise anything)
        traceback.print_exc()
        summary = "".join(traceback.format_exception_only(error)).strip()
        link.tell("crashed", error=summary.encode(errors="replace").decode()[-2000:])
    os._exit(0)  # without waiting for threads or exit hooks of miner code


if __name__ == "__main__":
    main(int(sys.argv[1]))
