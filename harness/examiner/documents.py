"""Training documents, unpacked to disk so that any one can be read without holding them all."""

import itertools
import os
import random
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow
import pyarrow.parquet

from harness.protocol.order import SAMPLE_ROWS


class Documents:
    """Memory grows by 16 bytes a document, whatever their size."""

    def __init__(self, texts: Iterable[str], spool: BinaryIO) -> None:
        self._spool = spool
        self._offsets = array("q", [0])
        for text in texts:
            self._offsets.append(self._offsets[-1] + spool.write(text.encode()))
        spool.flush()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def read(self, index: int) -> str:
        start, end = self._offsets[index], self._offsets[index + 1]
        return os.pread(self._spool.fileno(), end - start, start).decode()

    def shuffled(self, seed: int) -> Iterator[str]:
        """Every document once an epoch, for ever, in the order that the recipe fixes."""
        for epoch in itertools.count():
            order = array("q", range(len(self)))
            random.Random(seed + epoch).shuffle(order)
            yield from map(self.read, order)

    def write_sample(self, path: Path) -> None:
        """The few rows that miner code may read as text, to fit a tokenizer or probe its loss."""
        texts = [self.read(index) for index in range(min(SAMPLE_ROWS, len(self)))]
        pyarrow.parquet.write_table(pyarrow.table({"text": texts}), path)
        path.chmod(0o644)
