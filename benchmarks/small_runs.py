"""`prism miner run` on real text, and `prism demo`, beside those of release 317aa86.

The release is read from git's history, and both run on this Python. CPU time is that of every
process, sampled ten times a second, as a jail's processes are never waited for.
"""

import compileall
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.comparison import Comparison
from benchmarks.references import RELEASE
from tests.conftest import ROOT, SHARED

MAIN = "from prism_cli.main import main; raise SystemExit(main())"


def measure() -> list[Comparison]:
    with tempfile.TemporaryDirectory() as scratch:
        released = Path(scratch, "released")
        released.mkdir()
        Path(scratch).chmod(0o755)
        tar = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-xC", released], input=tar.stdout, check=True)
        (released / "prism_examples").symlink_to("examples")
        compileall.compile_dir(released, quiet=2)
        ours, theirs = (_figures(code) for code in (ROOT, released))
    return [
        Comparison(work=work, unit=unit, ours=new, baseline=theirs[work, unit], against=RELEASE)
        for (work, unit), new in ours.items()
    ]


def _figures(code: Path) -> dict[tuple[str, str], float]:
    corpus = str(SHARED / "data/corpus/train.parquet")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _prism(code, folder, "miner", "init", "entry")
        _prism(code, folder, "miner", "pack", "entry")
        run = ("miner", "run", "entry/submission.zip", "--groups", "g2")
        cpu_s, run_s = _prism(code, folder, *run, PRISM_DATASET_PATH=corpus)
        _, demo_s = _prism(code, folder, "demo")
    return {
        ("prism miner run --groups g2", "CPU s"): cpu_s,
        ("prism miner run --groups g2", "s"): run_s,
        ("prism demo", "s"): demo_s,
    }


def _prism(code: Path, folder: Path, *arguments: str, **more: str) -> tuple[float, float]:
    """Runs a command to its end. Returns its CPU time, and its time by the clock."""
    environment = os.environ | {"PYTHONPATH": str(code), "PRISM_HOME": str(folder / "home")} | more
    used, started = {}, time.monotonic()
    with (folder / "log").open("wb") as log:
        command = [sys.executable, "-c", MAIN, *arguments]
        root = psutil.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        while root.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                for each in (root, *root.children(recursive=True)):
                    used[each.pid] = sum(each.cpu_times()[:2])
            time.sleep(0.1)
    if root.returncode:
        raise SystemExit((folder / "log").read_text()[-2000:])
    return sum(used.values()), time.monotonic() - started
