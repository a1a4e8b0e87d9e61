"""The exam's time, shared out between its sections."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from harness.examiner.candidate import Candidate
from harness.protocol.notes import Work


class SectionClocks:
    """With no budgets, every section has all the time there is."""

    def __init__(self, budgets_s: Sequence[float]) -> None:
        self.truncated: set[int] = set()
        self.work: dict[int, Work] = {}
        self._budgets_s = dict(enumerate(budgets_s))

    @contextlib.contextmanager
    def running(self, section: int, candidate: Candidate) -> Iterator[None]:
        started, positions = time.monotonic(), candidate.positions
        before = self.work.get(section, Work())
        if section in self._budgets_s:
            candidate.deadline = started + self._budgets_s[section] - before.seconds
        try:
            yield
        finally:
            if candidate.out_of_time:
                self.truncated.add(section)
            candidate.deadline = None
            self.work[section] = Work(
                seconds=before.seconds + time.monotonic() - started,
                positions=before.positions + candidate.positions - positions,
            )
