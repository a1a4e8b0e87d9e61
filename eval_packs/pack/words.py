"""Finds the edges of words, both to ask for a text's last word and to grade the reply.

A word is a run of letters and digits, since that is where the examiner stops decoding.
"""

import re

_WORD = re.compile(r"[^\W_]+")


def split_last_word(text: str) -> tuple[str, str]:
    """Splits a text into a prompt and the last word, which a model should produce next.

    The whitespace and any opening quote before the word are left for the model to write. Cutting at
    the last space would not do: newlines or a hyphen can put two words after it.
    """
    words = list(_WORD.finditer(text))
    if len(words) < 2:
        raise ValueError("the text needs at least two words")
    before, last = words[-2:]
    gap = re.sub(r"\s+\S*\Z", "", text[before.end() : last.start()])
    return text[: before.end()] + gap, last.group()


def first_word(generated: str) -> str | None:
    """Returns the word that a reply opens with, without quotes. Punctuation alone is no word."""
    chunks = generated.split(maxsplit=1)
    word = _WORD.search(chunks[0]) if chunks else None
    return word.group() if word else None
