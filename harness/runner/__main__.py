"""Carries out one job of the examiner's in a jail: python -m harness.runner SOCKET_FD"""

import gc
import importlib
import os
import site
import sys

from harness.runner.link import connect

JOBS = {
    "train": ("harness.runner.training", "train"),
    "rebuild": ("harness.runner.answering", "serve_checkpoint"),
    "pretrained": ("harness.runner.answering", "serve_pretrained"),
}


def main() -> None:
    with connect() as link:
        # A failure before `ready` is the operator's, so nothing of the miner's may run before it.
        # Their packages may replace torch itself, which is then imported only afterwards.
        packages = link.paths.get("dependencies")
        if packages is None:
            gc.disable()  # the import makes no garbage, and searching for some is a sixth of it
            importlib.import_module("torch")
            gc.freeze()
            gc.enable()
        job = link.ready()
        if packages is not None:
            sys.path.insert(1, packages)
            site.addsitedir(packages)
            os.environ["PYTHONPATH"] += os.pathsep + packages
        module, function = JOBS[job["kind"]]
        getattr(importlib.import_module(module), function)(link, job)


if __name__ == "__main__":
    main()
