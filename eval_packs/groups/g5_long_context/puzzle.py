"""Defines what G5's generators make: evidence to hide in filler, and questions about it.

The evidence supports several questions, each choice answers exactly one of them, and only then is a
question drawn. So only the question tells the gold choice from a distractor. Its place, length and
frequency do not, nor do the choices of another slot.
"""

import random
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from eval_packs.pack.items import TextItem
from prism_core.errors import PrismError

MIN_WORDS, MAX_WORDS = 6, 60
MAX_SENTENCES = 4096
_SENTENCE_END = re.compile(r"(?<=[.!?]) |(?<=[.!?][\"'\u201d\u2019]) ")


@dataclass(frozen=True)
class Slot:
    """One answer that is asked for."""

    tail: str
    choices: Sequence[str]
    answer: str


@dataclass(frozen=True, kw_only=True)
class Puzzle:
    head: str
    evidence: Sequence[str]
    filler: Sequence[str]
    separator: str
    slots: Sequence[Slot]

    def solved(self) -> str:
        """Returns the puzzle as a worked example, with no filler and its last slot answered."""
        slot = self.slots[-1]
        return f"{self.head}{self.separator.join(self.evidence)}{slot.tail} {slot.answer}\n\n"


def interleave(rng: random.Random, threads: Sequence[Sequence[str]]) -> list[str]:
    """Merges the threads at random, keeping the order within each."""
    turns = [i for i, thread in enumerate(threads) for _ in thread]
    rng.shuffle(turns)
    remaining = [iter(thread) for thread in threads]
    return [next(remaining[i]) for i in turns]


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(" ".join(text.split()))


def filler_sentences(texts: Sequence[TextItem], *, avoiding: Iterable[str]) -> list[str]:
    """Returns the texts' sentences in order, except those with a word that the stories use."""
    avoided = {word.lower() for word in avoiding}
    kept = [
        sentence
        for each in texts
        for sentence in sentences(each.text)
        if MIN_WORDS <= len(sentence.split()) <= MAX_WORDS
        and avoided.isdisjoint(re.findall(r"[^\W_]+", sentence.lower()))
    ]
    if not kept:
        raise PrismError(f"G5's filler has no usable sentence of {MIN_WORDS} to {MAX_WORDS} words.")
    return kept[:MAX_SENTENCES]
