"""A GPU's power and memory, read from its driver rather than from the code that uses it."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import pynvml

SAMPLE_EVERY_S = 0.1


class Sensor(Protocol):
    """A reading that the driver does not give is None."""

    def watts(self) -> float | None: ...
    def used_bytes(self) -> float | None: ...
    def free_bytes(self) -> float | None: ...


class NoSensor:
    def watts(self) -> float | None:
        return None

    used_bytes = free_bytes = watts


class NvmlSensor:
    """Reads the first GPU that a jail is shown."""

    def __init__(self) -> None:
        name = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
        if name.isdecimal():
            self._gpu = pynvml.nvmlDeviceGetHandleByIndex(int(name))
        else:
            self._gpu = pynvml.nvmlDeviceGetHandleByUUID(name)

    def watts(self) -> float | None:
        return self._read(lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000) or None

    def used_bytes(self) -> float | None:
        return self._read(lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used)

    def free_bytes(self) -> float | None:
        return self._read(lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).free)

    def _read(self, query: Callable[[Any], float]) -> float | None:
        try:
            return query(self._gpu)
        except pynvml.NVMLError:
            return None


@contextlib.contextmanager
def open_sensor(gpu_type: str) -> Iterator[Sensor]:
    """A model on the CPU gets no sensor: an idle GPU beside it would flatter it."""
    sensor: Sensor = NoSensor()
    with contextlib.ExitStack() as stack:
        if gpu_type:
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                stack.callback(pynvml.nvmlShutdown)
                sensor = NvmlSensor()
        yield sensor


@contextlib.contextmanager
def sampling(read: Callable[[], float | None]) -> Iterator[list[float]]:
    """Gathers readings while the block runs, and one more as it ends."""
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
