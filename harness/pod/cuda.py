"""Starts NVIDIA's driver from outside any jail, with no need of torch."""

import ctypes
import functools

LIBRARY = "libcuda.so.1"


class NoGpu(Exception):
    """This host's GPUs cannot be used. Its text says why."""


@functools.cache
def start_driver() -> int:
    """Return how many GPUs the driver offers.

    After a reboot `/dev/nvidia-uvm` is missing until a process that is not jailed has done this,
    and CUDA then fails in every jail, although the GPUs can be listed there.
    """
    try:
        driver = ctypes.CDLL(LIBRARY)
    except OSError:
        raise NoGpu(f"this host has no NVIDIA driver: {LIBRARY} cannot be loaded") from None
    count = ctypes.c_int()
    if code := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        raise NoGpu(f"NVIDIA's driver does not start: CUDA error {code}")
    return count.value


def require_gpus(needed: int) -> None:
    if (found := start_driver()) < needed:
        raise NoGpu(f"NVIDIA's driver offers {found} GPUs, and the run needs {needed}")
