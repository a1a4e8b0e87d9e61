"""Reads a GPU's power and memory from its driver, rather than from the code that uses it."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import pynvml

SAMPLE_EVERY_S = 0.1


class Sensor:
    """Reads a GPU through its NVML handle. With no GPU, or no such reading, the result is None."""

    def __init__(self, gpu: Any = None) -> None:
        self._gpu = gpu

    def watts(self) -> float | None:
        return self._read(lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000) or None

    def used_bytes(self) -> float | None:
        return self._read(lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used)

    def free_bytes(self) -> float | None:
        return self._read(lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).free)

    def _read(self, query: Callable[[Any], float]) -> float | None:
        try:
            return None if self._gpu is None else query(self._gpu)
        except pynvml.NVMLError:
            return None


@contextlib.contextmanager
def open_sensor(gpu_type: str) -> Iterator[Sensor]:
    """Open the jail's first GPU. A model on the CPU gets none: an idle GPU would flatter it."""
    gpu = None
    with contextlib.ExitStack() as stack:
        if gpu_type:
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                stack.callback(pynvml.nvmlShutdown)
                name = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
                if name.isdecimal():
                    gpu = pynvml.nvmlDeviceGetHandleByIndex(int(name))
                else:
                    gpu = pynvml.nvmlDeviceGetHandleByUUID(name)
        yield Sensor(gpu)


@contextlib.contextmanager
def sampling(read: Callable[[], float | None]) -> Iterator[list[float]]:
    """Gather readings while the block runs, and one more as it ends."""
    samples: list[float] = []
    ended = threading.Event()

    def sample() -> None:
        last = False
        while not last:
            last = ended.wait(SAMPLE_EVERY_S)
            if (reading := read()) is not None:
                samples.append(reading)

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield samples
    finally:
        ended.set()
        thread.join()
