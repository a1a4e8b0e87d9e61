"""The resident memory of each long-lived process, from the end of its warm-up."""

import contextlib
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping

import psutil

from benchmarks.soak.stage import MARKS

MAX_GROWTH = 0.10
SAMPLES = 5
"""At each end, of which the median is taken."""


class Memory:
    def __init__(self) -> None:
        self._bytes: dict[tuple[str, int], list[int]] = defaultdict(list)

    def sample(self, processes: Mapping[str, psutil.Process]) -> None:
        for name, process in processes.items():
            with contextlib.suppress(psutil.Error):
                self._bytes[name, process.pid].append(process.memory_info().rss)

    def ends(self) -> Iterator[tuple[str, float, float]]:
        for (name, _), sizes in sorted(self._bytes.items()):
            yield name, statistics.median(sizes[:SAMPLES]), statistics.median(sizes[-SAMPLES:])

    def broken(self) -> Iterator[str]:
        if (names := [name for name, _, _ in self.ends()]) != sorted(MARKS):
            yield f"memory: each process must live from warm-up to the end, but we saw {names}"
        for name, first, last in self.ends():
            if last / first - 1 >= MAX_GROWTH:
                yield f"memory: the {name} grew by {last / first - 1:.1%}"
