"""Checks a pack's files as they lie on disk. Each check reports counts by file, and never a row."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import ValidationError

from eval_packs.pack.files import ITEM, MAX_ROWS, Pack
from eval_packs.pack.items import Item, fingerprint, revealing_text
from eval_packs.pack.rows import explain
from eval_packs.pack.tasks import TASKS

RUN_WORDS = 13

_WORD = re.compile(r"\w+")
_WEIGHTS = np.cumprod(np.full(RUN_WORDS, 0x5851F42D4C957F2D, dtype=np.int64))  # modulo 2**64

Faults = Counter[str]
"""How many rows of each file are at fault. Empty if the check passes."""

_GOLD_FAULTS = ("is not between 0 and", ".gold: Input should be greater")


def found_in(corpus: Iterable[str], texts: Iterable[str]) -> set[int]:
    """Returns the indices of the texts that share a run of `RUN_WORDS` words with the corpus.

    Case and punctuation are ignored. Memory use depends on the texts, and not on the corpus.
    """
    runs = [_runs(text) for text in texts]
    if not any(map(len, runs)):
        return set()
    wanted = np.unique(np.concatenate(runs))
    seen = np.zeros(len(wanted), dtype=bool)
    for document in corpus:
        offered = _runs(document)
        places = np.searchsorted(wanted, offered) % len(wanted)
        seen[places[wanted[places] == offered]] = True
    return {index for index, own in enumerate(runs) if seen[np.searchsorted(wanted, own)].any()}


def _runs(text: str) -> NDArray[np.int64]:
    """Returns a 64-bit hash of each run of words. The hashes are valid only in this process."""
    words = np.fromiter(map(hash, _WORD.findall(text.casefold())), dtype=np.int64)
    if len(words) < RUN_WORDS:
        return words[:0]
    return sliding_window_view(words, RUN_WORDS) @ _WEIGHTS


class Inspection:
    """Reads past the faults at which `Pack.open` stops, so that each check reports its own."""

    def __init__(self, pack: Pack) -> None:
        self.excess: Faults = Counter()
        self.malformed: Faults = Counter()
        self.gold_out_of_range: Faults = Counter()
        self._items = {
            name: self._parse(name, (pack.path / name).read_bytes().splitlines())
            for name in pack.manifest.files
        }

    def duplicates(self) -> Faults:
        files = self._items.items()
        return +Counter({name: len(items) - len(_contents(items)) for name, items in files})

    def public_in_private(self) -> Faults:
        """Counts the private rows that are also among the pack's public rows, under `mirror/`."""
        shared = {
            task.file: len(_contents(self._items[task.file]) & _contents(public))
            for task in TASKS
            if (public := self._items.get(task.public_file))
        }
        return +Counter(shared)

    def in_corpus(self, corpus: Iterable[str]) -> Faults:
        rows = [(name, item) for name, items in self._items.items() for item in items]
        found = found_in(corpus, (revealing_text(item) for _, item in rows))
        return Counter(rows[index][0] for index in sorted(found))

    def _parse(self, name: str, lines: list[bytes]) -> list[Item]:
        if len(lines) > MAX_ROWS:
            self.excess[name] = len(lines) - MAX_ROWS
        items = []
        for line in lines:
            try:
                items.append(ITEM.validate_json(line))
            except ValidationError as error:
                is_gold = any(fault in explain(error) for fault in _GOLD_FAULTS)
                (self.gold_out_of_range if is_gold else self.malformed)[name] += 1
        return items


def _contents(items: Iterable[Item]) -> set[bytes]:
    return set(map(fingerprint, items))
