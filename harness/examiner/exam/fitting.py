"""Builds long contexts of a requested length, counted in the miner's own tokens."""

import itertools
import math
import re
from array import array
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from harness.examiner.tokenizer import Tokenizer
from harness.protocol.exam import Excerpt, Fit, Haystack

MAX_CHARS_PER_TOKEN = 32
"""No token counts for more characters than this, so no tokenizer can make a context endless."""
USUAL_CHARS_PER_TOKEN = 4
CUT = re.compile(r"(?:[.!?] |\n)\w+(?= \w)")
"""Ends after a sentence's first word, as few tokenizers join two words and many join `.\\n`."""
LEAD_CHARS = 12
"""How much of the text before a cut is encoded with what follows, to see that the cut is clean."""
MAX_KEPT_CHARS = 4096
GUESSES = 12
"""After this many guesses from estimates, the search for a length bisects instead."""


class _Part(NamedTuple):
    """A stretch of text, as it is encoded after the few characters that lead to it."""

    ids: "array[int]"
    follows: int | None
    """The lead's last token, or None if a token spans the cut."""
    last: int


class Fitter:
    """Fits and encodes contexts. A sentence is tokenised once, however many contexts hold it."""

    def __init__(self, tokenizer: Tokenizer, fillers: Mapping[str, Sequence[str]]) -> None:
        self._tokenizer = tokenizer
        self._fillers = fillers
        self._kept: dict[tuple[str, str], _Part] = {}
        self._piece_sizes: dict[tuple[str, str], list[int]] = {}

    def prefix(self, fit: Fit, tail: str) -> str:
        """Return the most text that can go before `tail` within `fit.tokens`.

        The head and the evidence are always whole, even where they and the tail are too long.
        """
        return self._haystack(fit, tail) if fit.kind == "haystack" else self._excerpt(fit, tail)

    def _haystack(self, fit: Haystack, tail: str) -> str:
        pool = self._fillers[fit.filler]
        if not pool:
            return _scatter(fit, pool, 0)
        key = fit.filler, fit.separator
        if key not in self._piece_sizes:
            self._piece_sizes[key] = [self._size(fit.separator + piece) for piece in pool]
        chars = _cyclic_sum([len(fit.separator + piece) for piece in pool], fit.first)
        most_chars = MAX_CHARS_PER_TOKEN * fit.tokens
        pieces = _most_that_fits(
            fit.tokens,
            size=lambda n: self._size(_scatter(fit, pool, n) + tail),
            estimate=_cyclic_sum(self._piece_sizes[key], fit.first),
            limit=bisect_right(range(1, most_chars), most_chars, key=chars),
        )
        return _scatter(fit, pool, pieces)

    def _excerpt(self, fit: Excerpt, tail: str) -> str:
        chars = _most_that_fits(
            fit.tokens,
            size=lambda n: self._size(_ends(fit, n) + tail),
            estimate=lambda n: n / USUAL_CHARS_PER_TOKEN,
            limit=min(len(fit.body), MAX_CHARS_PER_TOKEN * fit.tokens),
        )
        return _ends(fit, chars)

    def encode(self, text: str) -> "array[int]":
        """Return the tokenizer's ids for a long text, put together from those of its sentences."""
        cuts = [match.end() for match in CUT.finditer(text)]
        while True:
            parts = [
                self._after(text[max(0, start - LEAD_CHARS) : start], text[start:end])
                for start, end in itertools.pairwise([0, *cuts, len(text)])
            ]
            pairs = zip(cuts, itertools.pairwise(parts), strict=True)
            clean = [cut for cut, (before, part) in pairs if part.follows == before.last]
            if len(clean) == len(cuts):
                return array("i", b"".join(part.ids for part in parts))
            cuts = clean

    def _after(self, lead: str, text: str) -> _Part:
        if (part := self._kept.get((lead, text))) is None:
            before = self._after("", lead).ids if lead else array("i")
            both = array("i", self._tokenizer.encode(lead + text))
            follows = before[-1] if before and both[: len(before)] == before else None
            part = _Part(both[len(before) :], follows, both[-1] if both else -1)
            if len(text) <= MAX_KEPT_CHARS:
                self._kept[lead, text] = part
        return part

    def _size(self, text: str) -> int:
        return max(len(self.encode(text)), math.ceil(len(text) / MAX_CHARS_PER_TOKEN))


def _scatter(fit: Haystack, pool: Sequence[str], count: int) -> str:
    """Return the head, then the evidence among `count` pieces of filler."""
    pieces = [pool[(fit.first + i) % len(pool)] for i in range(count)]
    for depth, evidence in reversed(fit.evidence):
        pieces.insert(round(depth * count), evidence)
    return fit.head + fit.separator.join(pieces)


def _ends(fit: Excerpt, chars: int) -> str:
    """Return the head, then `chars` of the body, half from each end, with a line break between."""
    if chars in (0, len(fit.body)):
        return fit.head + fit.body[:chars]
    closing = chars // 2
    return f"{fit.head}{fit.body[: chars - closing]}\n{fit.body[len(fit.body) - closing :]}"


def _cyclic_sum(sizes: Sequence[int], first: int) -> Callable[[int], int]:
    """Return a function that sums n sizes, cycling from `first`. Each counts for at least 1."""
    totals = [0, *itertools.accumulate(max(1, size) for size in sizes)]

    def before(index: int) -> int:
        laps, rest = divmod(index, len(sizes))
        return laps * totals[-1] + totals[rest]

    return lambda n: before(first + n) - before(first)


def _most_that_fits(
    tokens: int, *, size: Callable[[int], int], estimate: Callable[[int], float], limit: int
) -> int:
    """Return the largest n up to `limit` whose `size(n)` is within `tokens`, or 0 if none is.

    `size` is slow. `estimate(n)` guesses `size(n) - size(0)`, and each measurement corrects it.
    """
    fits, over = 0, limit + 1
    n, scale, tries = 0, 1.0, 0
    found = bare = size(0)
    while bare < tokens and found != tokens and over - fits > 1:
        if tries < GUESSES:
            wanted = estimate(n) + (tokens - found) / scale
            n = bisect_right(range(over), wanted, lo=fits + 2, key=estimate) - 1
        else:
            n = (fits + over) // 2
        found = size(n)
        fits, over = (n, over) if found <= tokens else (fits, n)
        scale = max(found - bare, 1) / estimate(n)
        tries += 1
    return fits
