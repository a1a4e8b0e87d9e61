"""Checks, without torch, that a machine has the GPUs and the disk space that a run needs."""

import ctypes
import functools
import shutil
from pathlib import Path

from harness.jail.seccomp_jail.reaper import JAILS_ROOT
from harness.pod import NotReady

CUDA_LIBRARY = "libcuda.so.1"


@functools.cache
def start_driver() -> int:
    """Start NVIDIA's driver, and return how many GPUs it offers.

    After a reboot `/dev/nvidia-uvm` is missing until a process that is not jailed has done this,
    and CUDA then fails in every jail, although the GPUs can be listed there.
    """
    try:
        driver = ctypes.CDLL(CUDA_LIBRARY)
    except OSError:
        message = f"this host has no NVIDIA driver: {CUDA_LIBRARY} cannot be loaded"
        raise NotReady("host", "no_gpu", message) from None
    count = ctypes.c_int()
    if code := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        raise NotReady("host", "no_gpu", f"NVIDIA's driver does not start: CUDA error {code}")
    return count.value


def require_gpus(needed: int) -> None:
    if (found := start_driver()) < needed:
        message = f"NVIDIA's driver offers {found} GPUs, and the run needs {needed}"
        raise NotReady("host", "no_gpu", message)


def require_room(run: Path, needed_bytes: int) -> None:
    if (free := shutil.disk_usage(run).free) < needed_bytes:
        raise NotReady("host", "no_disk", _shortfall(run, free, needed_bytes))


def require_room_for_copies(run: Path, needed_bytes: int) -> None:
    """Require room for the seccomp jail's copy of the weights, where it cannot link them."""
    is_apart = run.stat().st_dev != JAILS_ROOT.stat().st_dev
    if is_apart and (free := shutil.disk_usage(JAILS_ROOT).free) < needed_bytes:
        advice = f"put PRISM_POD_ROOT on the file system of {JAILS_ROOT}, so that nothing is copied"
        raise NotReady("host", "no_disk", f"{_shortfall(JAILS_ROOT, free, needed_bytes)}; {advice}")


def _shortfall(folder: Path, free: int, needed: int) -> str:
    return f"{folder} has {free / 1e9:.1f} GB free, and the run may need {needed / 1e9:.1f} GB"
