"""What an idle `prism up` costs, beside release 317aa86.

Both run at once, on SQLite, each in an empty home with epochs as long as the chain's. The window
opens once neither has had a run for a while. It lasts two minutes and is given one run of the
reconciler, which is due only every five. The surplus outweighs an epoch's runs, which it lacks.
"""

import compileall
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import dagster as dg
import psutil

from benchmarks.comparison import Comparison
from benchmarks.references import RELEASE
from benchmarks.small_runs import MAIN
from tests.conftest import ROOT

SETTLED_AFTER_S, LONGEST_WAIT_S, WINDOW_S = 40, 400, 120
UNITS = {"CPU": "% of a core", "written": "MB an hour", "logged": "MB a day"}


def measure() -> list[Comparison]:
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (released := scratch / "released").mkdir()
        tar = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-xC", released], input=tar.stdout, check=True)
        (released / "prism_examples").symlink_to("examples")
        compileall.compile_dir(released, quiet=2)
        homes = {ROOT: scratch / "ours", released: scratch / "theirs"}
        running = [(stack.enter_context(_up(code, home)), home) for code, home in homes.items()]
        instances = [stack.enter_context(_instance(home)) for home in homes.values()]
        _wait_until(lambda: all(map(_has_settled, instances)))
        before = [_totals(*each) for each in running]
        for instance in instances:
            _make_reconciler_due(instance)
        time.sleep(WINDOW_S)
        ours, theirs = (
            [(new - old) / WINDOW_S for new, old in zip(_totals(*each), first, strict=True)]
            for each, first in zip(running, before, strict=True)
        )
    return [
        Comparison(work=f"Idle prism up: {name}", unit=unit, ours=a, baseline=b, against=RELEASE)
        for (name, unit), a, b in zip(UNITS.items(), ours, theirs, strict=True)
    ]


@contextlib.contextmanager
def _up(code: Path, home: Path) -> Iterator[psutil.Popen]:
    home.mkdir()
    path = f"{home}:{code}"  # Dagster's code server drops the first entry
    settings = {"PYTHONPATH": path, "PRISM_HOME": str(home), "PRISM_DEV_EPOCH_SECONDS": "4320"}
    with (
        socket.create_server(("127.0.0.1", 0)) as api,
        socket.create_server(("127.0.0.1", 0)) as ui,
    ):
        ports = "--port", str(api.getsockname()[1]), "--ui-port", str(ui.getsockname()[1])
    command = [sys.executable, "-c", MAIN, "up", *ports]
    root = psutil.Popen(command, cwd=home, env=os.environ | settings, stdout=subprocess.DEVNULL)
    try:
        yield root
    finally:
        root.send_signal(signal.SIGINT)
        root.wait()


def _totals(root: psutil.Popen, home: Path) -> tuple[float, float, float]:
    """Returns totals whose growth a second is in UNITS. A parent's include its ended children."""
    if root.poll() is not None:
        raise SystemExit(f"`prism up` ended with status {root.returncode}")
    cpu_s = written = 0.0
    for each in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            cpu_s += sum(each.cpu_times()[:4])
            written += each.io_counters().write_bytes
    logged = sum(log.stat().st_size for log in (home / "logs").glob("*.log"))
    return 100 * cpu_s, written * 3600 / 1e6, logged * 86_400 / 1e6


def _wait_until(is_so: Callable[[], bool]) -> None:
    deadline = time.monotonic() + LONGEST_WAIT_S
    while not is_so():
        if time.monotonic() > deadline:
            raise SystemExit(f"`prism up` did not come to rest in {LONGEST_WAIT_S} s")
        time.sleep(2)


def _instance(home: Path) -> dg.DagsterInstance:
    _wait_until((home / "logs/daemon.log").exists)
    return dg.DagsterInstance.from_config(str(home / "dagster"))


def _has_settled(instance: dg.DagsterInstance) -> bool:
    ends = [run.end_time or time.time() for run in instance.get_run_records()]
    return bool(ends) and time.time() - max(ends) > SETTLED_AFTER_S


def _make_reconciler_due(instance: dg.DagsterInstance) -> None:
    [state] = [each for each in instance.all_instigator_state() if each.name == "reconciler"]
    instance.update_instigator_state(state.with_data(None))
