"""Measures the effort of training from outside the jail, where miner code cannot lower it.

The figures are CPU time, the GPUs' energy and the time for which their tensor cores were busy. A
GPU's counters cover all that runs on it, so they mean something only while the jail has it alone.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from harness.examiner.gpu_sensor import Sensor, open_sensors, repeating
from harness.protocol.report import Budget, Effort

SAMPLE_EVERY_S = 5.0
SHORTEST_SAMPLE_S = 0.1
"""NVML gives no activity for a shorter time."""


class Gauge:
    """Adds up the effort since it was made."""

    def __init__(self, cpu_s: Callable[[], float | None], gpus: Sequence[Sensor]) -> None:
        self._cpu_s, self._gpus = cpu_s, gpus
        self._lock = threading.Lock()
        self._sampled_at = time.monotonic()
        self._tensor_s = self._total(Sensor.tensor_share)
        self._start = Effort(cpu_s=cpu_s(), gpu_joules=self._total(Sensor.joules), tensor_s=0)
        self._halfway: tuple[Effort, float] | None = None

    def read(self) -> Effort:
        with self._lock:
            elapsed_s = time.monotonic() - self._sampled_at
            if self._tensor_s is not None and elapsed_s >= SHORTEST_SAMPLE_S:
                self._tensor_s += elapsed_s * (self._total(Sensor.tensor_share) or 0)
                self._sampled_at += elapsed_s
            joules = self._total(Sensor.joules)
            now = Effort(cpu_s=self._cpu_s(), gpu_joules=joules, tensor_s=self._tensor_s)
        return now.combined(self._start, _rise)

    def mark_halfway(self, spent: Budget) -> None:
        self._halfway = self.read(), spent.spend_fraction

    def at_cap(self, spent: Budget) -> Effort | None:
        """Scale the effort since halfway, which leaves compiling out, up to the FLOPs cap."""
        if self._halfway is None or (share := spent.spend_fraction - self._halfway[1]) <= 0:
            return None
        return self.read().combined(self._halfway[0], lambda now, then: _rise(now, then) / share)

    def _total(self, read: Callable[[Sensor], float | None]) -> float | None:
        found = [value for gpu in self._gpus if (value := read(gpu)) is not None]
        return sum(found) if found else None


def _rise(now: float, before: float) -> float:
    return max(0.0, now - before)


@contextlib.contextmanager
def open_gauge(cpu_s: Callable[[], float | None], gpu_type: str) -> Iterator[Gauge]:
    """Yield a gauge, and read it every few seconds so that no counter of the driver wraps."""
    with open_sensors(gpu_type) as gpus:
        gauge = Gauge(cpu_s, gpus)
        with repeating(gauge.read, SAMPLE_EVERY_S) if gpus else contextlib.nullcontext():
            yield gauge
