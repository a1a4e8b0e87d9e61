"""Which of a source's rows a pack takes: the first in public, and a seeded draw in private."""

import heapq
import hmac
from collections.abc import Iterable, Iterator
from itertools import chain, count, islice

from eval_packs.columns import BadRow
from eval_packs.content import fingerprint
from eval_packs.items import Item
from eval_packs.rows import Row
from eval_packs.sources import Supply
from eval_packs.tasks import Task

SCAN_ROWS = 20_000
"""The most that is read of any one split."""

_LABELS = ("label", "answer", "answerKey")


class Sampler:
    """One pass over a source: `first`, then `draw`. Rows are numbered on through its splits."""

    def __init__(self, task: Task, supply: Supply, *, excluded: Iterable[Item] = ()) -> None:
        self.task, self.supply = task, supply
        self.passed_over = 0
        """Rows that `draw` could not use, for want of a label or a sound question."""
        self._numbers = count()
        self._rows = islice(supply.rows, SCAN_ROWS)
        self._seen = set(map(fingerprint, excluded))

    def first(self, rows: int) -> list[Item]:
        """G2 keeps even a repeated row, so that its rows are those that other harnesses score."""
        read = (self.task.columns.read(next(self._numbers), row) for row in self._rows)
        usable = (item for item in read if item is not None)
        kept = (item for item in usable if self._is_new(item) or self.task.group == "g2")
        return list(islice(kept, rows))

    def draw(self, rows: int, seed: bytes) -> list[Item]:
        """The rows of lowest HMAC, in that order, so that any prefix is a uniform draw too."""
        further = (islice(split, SCAN_ROWS) for split in self.supply.further.values())
        pool = filter(self._is_new, self._labelled(chain(self._rows, *further)))
        salt = self.task.file.encode()
        return heapq.nsmallest(
            rows, pool, key=lambda item: hmac.digest(seed, salt + fingerprint(item), "sha256")
        )

    def _labelled(self, rows: Iterable[Row]) -> Iterator[Item]:
        """A bad row in a local file can be put right. One on the Hub would stop every round."""
        for row in rows:
            try:
                item = self.task.columns.read(next(self._numbers), row)
            except BadRow:
                if self.supply.source.origin != "hub" and not _is_unlabelled(row):
                    raise
                self.passed_over += 1
            else:
                if item is not None:
                    yield item

    def _is_new(self, item: Item) -> bool:
        content = fingerprint(item)
        is_new = content not in self._seen
        self._seen.add(content)
        return is_new


def _is_unlabelled(row: Row) -> bool:
    """As publishers mark the rows of a test split whose answers they withhold."""
    return any(row.values[name] in ("", -1, None) for name in _LABELS if name in row.values)
