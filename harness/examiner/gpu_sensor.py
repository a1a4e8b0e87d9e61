"""Reads a GPU's power, memory and activity from its driver, and not from the code that uses it."""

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
        self._samples: list[Any] = []

    def watts(self) -> float | None:
        return self._read(lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000) or None

    def used_bytes(self) -> float | None:
        return self._read(lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used)

    def free_bytes(self) -> float | None:
        return self._read(lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).free)

    def joules(self) -> float | None:
        """The energy used since the driver was loaded."""
        return self._read(lambda gpu: pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000)

    def tensor_share(self) -> float | None:
        """The share of the time since the last call for which tensor cores were busy.

        It is 0 at the first call. GPUs before Hopper have no such counter.
        """
        return self._read(self._tensor_share)

    def _tensor_share(self, gpu: Any) -> float:
        is_first = not self._samples
        older, newer = self._samples or [pynvml.nvmlGpmSampleAlloc() for _ in range(2)]
        pynvml.nvmlGpmSampleGet(gpu, newer)
        self._samples = [newer, older]
        if is_first:
            return 0.0
        query = pynvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, 1
        query.sample1, query.sample2 = older, newer
        query.metrics[0].metricId = pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL
        metric = pynvml.nvmlGpmMetricsGet(query).metrics[0]
        if metric.nvmlReturn != pynvml.NVML_SUCCESS:
            raise pynvml.NVMLError(metric.nvmlReturn)
        return float(metric.value) / 100

    def _read(self, query: Callable[[Any], float]) -> float | None:
        try:
            return None if self._gpu is None else query(self._gpu)
        except pynvml.NVMLError:
            return None


@contextlib.contextmanager
def open_sensors(gpu_type: str) -> Iterator[list[Sensor]]:
    """Open each GPU that the jail sees. A model on the CPU gets none: an idle GPU flatters it."""
    gpus = []
    with contextlib.ExitStack() as stack:
        if gpu_type:
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                stack.callback(pynvml.nvmlShutdown)
                visible = os.environ.get("CUDA_VISIBLE_DEVICES")
                names = visible.split(",") if visible else range(pynvml.nvmlDeviceGetCount())
                for name in (str(each).strip() for each in names):
                    if name.isdecimal():
                        gpus.append(pynvml.nvmlDeviceGetHandleByIndex(int(name)))
                    else:
                        gpus.append(pynvml.nvmlDeviceGetHandleByUUID(name))
        yield [Sensor(gpu) for gpu in gpus]


@contextlib.contextmanager
def open_sensor(gpu_type: str) -> Iterator[Sensor]:
    """Open the jail's first GPU, which is the one that an exam uses."""
    with open_sensors(gpu_type) as sensors:
        yield next(iter(sensors), Sensor())


@contextlib.contextmanager
def sampling(read: Callable[[], float | None]) -> Iterator[list[float]]:
    """Gather readings while the block runs, and one more as it ends."""
    samples: list[float] = []

    def sample() -> None:
        if (reading := read()) is not None:
            samples.append(reading)

    with repeating(sample, SAMPLE_EVERY_S):
        yield samples
    sample()


@contextlib.contextmanager
def repeating(work: Callable[[], object], every_s: float) -> Iterator[None]:
    """Call `work` on a thread of its own at this interval while the block runs."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(every_s):
            work()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
