"""Finding texts in a corpus by runs of words. Memory depends on the texts, not on the corpus."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

RUN_WORDS = 13

_WORD = re.compile(r"\w+")
_WEIGHTS = np.cumprod(np.full(RUN_WORDS, 0x5851F42D4C957F2D, dtype=np.int64))  # modulo 2**64


def found_in(corpus: Iterable[str], texts: Iterable[str]) -> set[int]:
    """The indices of the texts that share a run with a document, case and punctuation aside."""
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
    """A 64-bit hash of each run, valid within this process."""
    words = np.fromiter(map(hash, _WORD.findall(text.casefold())), dtype=np.int64)
    if len(words) < RUN_WORDS:
        return words[:0]
    return sliding_window_view(words, RUN_WORDS) @ _WEIGHTS
