"""Grading a freely written answer by substring match, as HELMET does."""

import re
from collections.abc import Sequence

_PUNCTUATION = re.compile(r"[^\w\s]|_")
_ARTICLES = {"a", "an", "the"}


def line_is_right(generated: str, answers: Sequence[str]) -> bool:
    """Whether the first line with any text holds an answer, case, articles and punctuation aside.

    An answer made only of those, such as "The The", would be in every reply, so it matches none.
    """
    line = normalise(generated.lstrip().partition("\n")[0])
    return any(answer and answer in line for answer in map(normalise, answers))


def normalise(text: str) -> str:
    words = _PUNCTUATION.sub("", text.lower()).split()
    return " ".join(word for word in words if word not in _ARTICLES)
