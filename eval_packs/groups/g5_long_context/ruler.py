"""Generates three kinds of long-context puzzle, after the RULER benchmark.

`Needles` hides numbers bound to pairs of words among many more such pairs. `tracking` follows a
value through a chain of assignments. `reading` hides the paragraph that answers a question among
many that do not.
"""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from eval_packs.groups.g5_long_context.measures import normalise
from eval_packs.groups.g5_long_context.puzzle import Puzzle, Slot, interleave, sentences
from eval_packs.pack.items import QaItem
from prism_core.errors import PrismError

KEYS = 4
_KEPT_BACK = 512
_NEEDLES_HEAD = "Remember these numbers.\n"
_ADJECTIVES = """
    bare big black blue bold brave brief bright broad brown busy calm clean clear cold cool
    damp dark deep dry dull early empty fair fast fine firm flat free fresh full glad
    good grand great green grey happy hard heavy high hot kind large late light little long
    loud low mild narrow neat new odd old pale plain proud quick quiet red rich rough
    round sharp short slow small soft warm wild
"""
_NOUNS = """
    apple arch bank barn bell bird boat book box bread brick bridge cart cat chair cloud
    coat coin cup desk dog door drum farm field fire fish flag fox gate glass goat
    hat hill horse house lake leaf map mill moon nest oak owl path pen pond rain
    ring river road rock roof rope sand sea seed ship shoe snow star stone storm sun
    table tent tower town tree wall wheel wind
"""

_NOISE = ["The tide comes in and the tide goes out."]
_NAMES = ["".join(letters) for letters in itertools.product(ascii_uppercase, repeat=3)]
ASKED_NAMES, SHOWN_NAMES = _NAMES[::2], _NAMES[1::2]
"""Questions and solved examples use different names, so no example assigns an asked variable."""

CHOICES = 4
MAX_PARAGRAPHS = 256
_DOCUMENTS_HEAD = "Answer from the documents.\n\n"
EXAMPLE = (
    f"{_DOCUMENTS_HEAD}"
    "Document: The mill at Orsby ground barley until its wheel was lost in a flood.\n\n"
    "Document: The Orsby ferry is named Kittiwake, and crosses twice a day.\n\n"
    "Question: What is the name of the Orsby ferry?\nAnswer: Kittiwake\n\n"
)


@dataclass(frozen=True)
class Needles:
    """A haystack of needles, and spare keys and numbers from which to draw the evidence."""

    filler: Sequence[str]
    keys: Sequence[str]
    numbers: Sequence[str]

    def multi_key(self, rng: random.Random) -> Puzzle:
        numbers = self._draw(rng, values=1)
        key = rng.choice(list(numbers))
        tail = f"\n\nQuestion: What is the number for {key}?\nAnswer: The number for {key} is"
        return self._puzzle(rng, numbers, [_slot(tail, numbers, key)])

    def multi_query(self, rng: random.Random) -> Puzzle:
        """Asks for every key at once. Each slot answers one key, with no other answered first."""
        numbers = self._draw(rng, values=1)
        question = f"\n\nQuestion: What are the numbers for {', '.join(numbers)}?\nAnswer:"
        slots = [_slot(f"{question} The number for {key} is", numbers, key) for key in numbers]
        return self._puzzle(rng, numbers, slots)

    def multi_value(self, rng: random.Random, values: int) -> Puzzle:
        """Gives every key several numbers. The nth slot offers the nth number of each key."""
        numbers = self._draw(rng, values=values)
        key = rng.choice(list(numbers))
        tail = f"\n\nQuestion: What are the numbers for {key}?\nAnswer: One number for {key} is"
        return self._puzzle(rng, numbers, [_slot(tail, numbers, key, n) for n in range(values)])

    def _draw(self, rng: random.Random, *, values: int) -> dict[str, list[str]]:
        numbers = rng.sample(self.numbers, KEYS * values)
        return {key: numbers[i::KEYS] for i, key in enumerate(rng.sample(self.keys, KEYS))}

    def _puzzle(
        self, rng: random.Random, numbers: dict[str, list[str]], slots: list[Slot]
    ) -> Puzzle:
        evidence = interleave(rng, [[_needle(key, n) for n in numbers[key]] for key in numbers])
        return Puzzle(
            head=_NEEDLES_HEAD, evidence=evidence, filler=self.filler, separator="\n", slots=slots
        )


def draw_needles(rng: random.Random, pieces: int) -> tuple[Needles, Needles]:
    """Returns needles for questions and for solved examples, which share no key or number."""
    pairs = [f"{first} {second}" for first in _ADJECTIVES.split() for second in _NOUNS.split()]
    count = pieces + 2 * _KEPT_BACK
    keys = rng.sample(pairs, count)
    numbers = [str(number) for number in rng.sample(range(10**6, 10**7), count)]
    filler = list(map(_needle, keys[:pieces], numbers))
    asked, shown = (Needles(filler, keys[i::2], numbers[i::2]) for i in (pieces, pieces + 1))
    return asked, shown


def _needle(key: str, number: str) -> str:
    return f"The number for {key} is {number}."


def _slot(tail: str, numbers: dict[str, list[str]], key: str, nth: int = 0) -> Slot:
    return Slot(tail, [each[nth] for each in numbers.values()], numbers[key][nth])


def tracking(rng: random.Random, names: list[str], *, chains: int, hops: int) -> Puzzle:
    """Asks which variables hold a value. Each slot offers every chain's variable at one hop."""
    drawn = rng.sample(names, chains * (hops + 1))
    values = [str(value) for value in rng.sample(range(10**4, 10**5), chains)]
    variables = {value: drawn[i::chains] for i, value in enumerate(values)}
    assignments = [
        [f"{name} = {source}." for source, name in itertools.pairwise([value, *chain])]
        for value, chain in variables.items()
    ]
    value = rng.choice(values)
    tail = f"\n\nQuestion: Which variables equal {value}?\nAnswer: One of them is"
    return Puzzle(
        head="Follow the variables.\n",
        evidence=interleave(rng, assignments),
        filler=_NOISE,
        separator="\n",
        slots=[
            Slot(tail, [chain[hop] for chain in variables.values()], answer)
            for hop, answer in enumerate(variables[value])
        ],
    )


def reading(
    rng: random.Random, rows: Sequence[QaItem], prose: Sequence[str], *, brief: bool
) -> Puzzle:
    """Asks one row's question. Each choice is a row's answer, with that row's text as evidence.

    The filler is the other paragraphs that mention no choice, or failing those, `prose`. `brief`
    cuts evidence to the sentence with the answer, and fills with `prose`, for short grids.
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
        head=_DOCUMENTS_HEAD,
        evidence=[f"Document: {text}" for text in dict.fromkeys(evidence)],
        filler=[f"Document: {text}" for text in filler],
        separator="\n\n",
        slots=[Slot(f"\n\nQuestion: {asked.question}\nAnswer:", choices, asked.answers[0])],
    )


def _with_distinct_answers(rng: random.Random, rows: Sequence[QaItem]) -> list[QaItem]:
    """Draws rows whose answers do not contain each other, so only one choice can be right."""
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
    """Normalises and pads the text, so that a substring test matches only whole words."""
    return f" {normalise(text)} "
