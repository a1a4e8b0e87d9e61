"""The resident memory of each long-lived process, from the end of its warm-up."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import median

import psutil

from benchmarks.soak.stage import MARKS

MAX_GROWTH = 0.10
SAMPLES = 5
"""At each end, of which the median is taken."""


class Memory:
    def __init__(self) -> None:
        self._bytes: dict[tuple[str, int, str], list[int]] = defaultdict(list)

    def sample(self, processes: Mapping[str, psutil.Process]) -> None:
        for name, process in processes.items():
            with contextlib.suppress(psutil.Error):
                memory = process.memory_info()
                self._bytes[name, process.pid, "resident"].append(memory.rss)
                # The kernel may drop libraries' pages meanwhile, and so hide a leak in the whole.
                self._bytes[name, process.pid, "anonymous"].append(memory.rss - memory.shared)

    def ends(self) -> Iterator[tuple[str, float, float]]:
        for (name, _, kind), sizes in sorted(self._bytes.items()):
            yield f"{name}, {kind}", median(sizes[:SAMPLES]), median(sizes[-SAMPLES:])

    def broken(self) -> Iterator[str]:
        if (names := sorted(name for name, _ in {key[:2] for key in self._bytes})) != sorted(MARKS):
            yield f"memory: each process must live from warm-up to the end, but we saw {names}"
        for name, first, last in self.ends():
            if last / first - 1 >= MAX_GROWTH:
                yield f"memory: {name}, grew by {last / first - 1:.1%}"
