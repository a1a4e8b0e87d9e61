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

    def unrelated(texts: Sequence[str]) -> list[str]:
        avoided = [text.lower() for text in (*choices, *evidence)]
        kept = (text for text in dict.fromkeys(texts) if not _mentions(text.lower(), avoided))
        return [f"Document: {text}" for text in itertools.islice(kept, MAX_PARAGRAPHS)]

    paragraphs = [] if brief else unrelated([row.context for row in rows])
    asked = rng.choice(offered)
    return Puzzle(
        head=_HEAD,
        evidence=[f"Document: {text}" for text in dict.fromkeys(evidence)],
        filler=paragraphs or unrelated(prose),
        separator="\n\n",
        slots=[Slot(f"\n\nQuestion: {asked.question}\nAnswer:", choices, asked.answers[0])],
    )


def _with_distinct_answers(rng: random.Random, rows: Sequence[QaItem]) -> list[QaItem]:
    """No row's answer is part of another's, so only one choice can be right."""
    drawn: list[QaItem] = []
    taken: list[str] = []
    for row in rng.sample(rows, len(rows)):
        answers = [f" {normalise(answer)} " for answer in row.answers]
        if answers[0].strip() and not any(a in b or b in a for a in answers for b in taken):
            drawn.append(row)
            taken += answers
        if len(drawn) == CHOICES:
            return drawn
    raise PrismError(f"G5's question rows must have at least {CHOICES} different answers.")


def _answering_sentence(row: QaItem) -> str:
    return next((each for each in sentences(row.context) if row.answers[0] in each), row.context)


def _mentions(text: str, phrases: Sequence[str]) -> bool:
    return any(phrase in text for phrase in phrases)
