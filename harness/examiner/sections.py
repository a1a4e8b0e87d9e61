"""The exam's time, shared out between its sections."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from harness.examiner.candidate import Candidate


class SectionClocks:
    """With no budgets, every section has all the time there is."""

    def __init__(self, budgets_s: Sequence[float]) -> None:
        self.truncated: set[int] = set()
        self._left_s = dict(enumerate(budgets_s))

    @contextlib.contextmanager
    def running(self, section: int, candidate: Candidate) -> Iterator[None]:
        if section not in self._left_s:
            yield
            return
        deadline = candidate.deadline = time.monotonic() + self._left_s[section]
        try:
            yield
        finally:
            candidate.deadline = None
            self._left_s[section] = deadline - time.monotonic()
            if self._left_s[section] < 0:
                self.truncated.add(section)
