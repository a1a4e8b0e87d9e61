"""RULER's question answering: the paragraph that answers a question, among many that do not."""

import itertools
import random
from collections.abc import Sequence

from eval_packs.items import QaItem
from eval_packs.long_context.lines import normalise
from eval_packs.long_context.prose import sentences
from eval_packs.long_context.puzzle import Puzzle, Slot
from prism_core.errors import PrismError

CHOICES = 4
MAX_PARAGRAPHS = 256
_HEAD = "Answer from the documents.\n\n"
EXAMPLE = (
    f"{_HEAD}Document: The mill at Orsby ground barley until its wheel was lost in a flood.\n\n"
    "Document: The Orsby ferry is named Kittiwake, and crosses twice a day.\n\n"
    "Question: What is the name of the Orsby ferry?\nAnswer: Kittiwake\n\n"
)


def reading(
    rng: random.Random, rows: Sequence[QaItem], prose: Sequence[str], *, brief: bool
) -> Puzzle:
    """Each choice is some row's answer, and brings that row's paragraph as evidence.

    The filler is the other paragraphs that mention no choice, or failing those, `prose`.
    `brief` cuts evidence to the sentence with the answer, and fills with `prose`, for short grids.
    """
    offered = _with_distinct_answers(rng, rows)
    choices = [row.answers[0] for row in offered]
    evidence = [_answering_sentence(row) if brief else row.context for row in offered]
    avoided = [*evidence, *(answer for row in offered for answer in row.answers)]
    others = [] if brief else [row.context for row in rows]
    filler = _unrelated(others, avoided) or _unrelated(prose, avoided)
    if not filler:
        raise PrismError("All of G5's filler mentions an answer to its question rows.")
    asked = rng.choice(offered)
    return Puzzle(
        head=_HEAD,
        evidence=[f"Document: {text}" for text in dict.fromkeys(evidence)],
        filler=[f"Document: {text}" for text in filler],
        separator="\n\n",
        slots=[Slot(f"\n\nQuestion: {asked.question}\nAnswer:", choices, asked.answers[0])],
    )


def _with_distinct_answers(rng: random.Random, rows: Sequence[QaItem]) -> list[QaItem]:
    """No row's answer is part of another's, so only one choice can be right."""
    drawn: list[QaItem] = []
    taken: list[str] = []
    for row in rng.sample(rows, len(rows)):
        answers = [_words(answer) for answer in row.answers]
        if answers[0].strip() and not any(a in b or b in a for a in answers for b in taken):
            drawn.append(row)
            taken += answers
        if len(drawn) == CHOICES:
            return drawn
    raise PrismError(f"G5's question rows must have at least {CHOICES} different answers.")


def _answering_sentence(row: QaItem) -> str:
    return next((each for each in sentences(row.context) if row.answers[0] in each), row.context)


def _unrelated(texts: Sequence[str], avoided: Sequence[str]) -> list[str]:
    phrases = [_words(phrase) for phrase in avoided]
    words = ((text, _words(text)) for text in dict.fromkeys(texts))
    kept = (text for text, each in words if not any(phrase in each for phrase in phrases))
    return list(itertools.islice(kept, MAX_PARAGRAPHS))


def _words(text: str) -> str:
    """Spaced so that one text is in another only as whole words."""
    return f" {normalise(text)} "
