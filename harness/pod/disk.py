"""Checks that a run's files will fit, before any time is spent on it."""

import shutil
from pathlib import Path

from harness.jail.seccomp_jail.reaper import CELLS
from harness.pod import NotReady


def require_room(run: Path, needed_bytes: int) -> None:
    if (free := shutil.disk_usage(run).free) < needed_bytes:
        raise NotReady("host", "no_disk", _shortfall(run, free, needed_bytes))


def require_room_for_copies(run: Path, needed_bytes: int) -> None:
    """The second jail links the weights into its own folder, or copies them across mounts."""
    is_apart = run.stat().st_dev != CELLS.stat().st_dev
    if is_apart and (free := shutil.disk_usage(CELLS).free) < needed_bytes:
        advice = f"put PRISM_POD_ROOT on the file system of {CELLS}, so that nothing is copied"
        raise NotReady("host", "no_disk", f"{_shortfall(CELLS, free, needed_bytes)}; {advice}")


def _shortfall(folder: Path, free: int, needed: int) -> str:
    return f"{folder} has {free / 1e9:.1f} GB free, and the run may need {needed / 1e9:.1f} GB"
