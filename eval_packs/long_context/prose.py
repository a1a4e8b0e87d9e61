"""Sentences of running text, to hide evidence in."""

import re
from collections.abc import Iterable, Sequence

from eval_packs.items import TextItem
from prism_core.errors import PrismError

MIN_WORDS, MAX_WORDS = 6, 60
MAX_SENTENCES = 4096
_SENTENCE_END = re.compile(r"(?<=[.!?]) |(?<=[.!?][\"'\u201d\u2019]) ")


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(" ".join(text.split()))


def filler_sentences(texts: Sequence[TextItem], *, avoiding: Iterable[str]) -> list[str]:
    """In their own order, less any with a word that would make it part of a story."""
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
