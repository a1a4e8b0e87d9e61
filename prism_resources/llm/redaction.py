"""Keeps a rival's source out of similarity evidence, which is public."""

import re
from collections.abc import Iterable

from prism_core.review import Case, tropes_in
from prism_resources.llm.material import listing, patch_text

WITHHELD = "A line of evidence is withheld, as it quotes another miner's source."
RUN_WORDS = 3
_WORD = re.compile(r"\w+")
_NOT_PROSE = re.compile(r"[_\d]|[a-z][A-Z]")


def discreet(case: Case, lines: Iterable[str]) -> tuple[str, ...]:
    """Drop each line with a name, a number or a run of words that only a neighbour has.

    A stand-in takes its place that weighs the same, so dropping never changes who is paid.
    """
    own = _words(f"{patch_text(case)} {listing(case.delta.files)}")
    theirs = _words(" ".join(listing(each.files) for each in case.neighbours))
    kept = []
    for line in lines:
        words = _WORD.findall(line)
        runs = [" ".join(words[at : at + RUN_WORDS]) for at in range(len(words) - RUN_WORDS + 1)]
        quotes = [_words(each) for each in (*runs, *filter(_NOT_PROSE.search, words))]
        if not any(quote in theirs and quote not in own for quote in quotes):
            kept.append(line)
        elif tropes := tropes_in(line):
            kept.append(f"Standard parts: {', '.join(tropes)}.")
        else:
            kept.append(WITHHELD)
    return tuple(kept)


def _words(text: str) -> str:
    return f" {' '.join(_WORD.findall(text.lower()))} "
