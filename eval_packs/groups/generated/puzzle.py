"""Defines the puzzle that each G3 and G4 generator makes.

Every generator settles its choices before it picks which is right, or makes the right one uniform,
so a choice's place, size and frequency say nothing about it. Generators draw only with `choice`,
`randrange`, `sample` and `shuffle`, and never from a set, so a seed gives the same puzzle on Python
3.11 to 3.13.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from eval_packs.exam.questions import choice_item
from eval_packs.pack.items import ChoiceItem


@dataclass(frozen=True)
class Puzzle:
    context: str
    choices: Sequence[str]
    answer: str

    def as_item(self, row: int, rng: Random) -> ChoiceItem:
        """Returns the puzzle with its choices shuffled, because the first choice wins a tie."""
        choices = rng.sample(self.choices, len(self.choices))
        item = choice_item(row, self.context, choices, choices.index(self.answer))
        if len(set(item.divisors)) == 1:
            return item
        # Per character, "yes" would beat a likelier "no", and "false" a likelier "true".
        return item.model_copy(update={"divisors": [1] * len(choices)})


Variant = Callable[[Random], Puzzle]


def yes_or_no(facts: str, question: str, holds: bool) -> Puzzle:
    context = f"{facts}\nQuestion: {question}\nAnswer:"
    return Puzzle(context, ("yes", "no"), "yes" if holds else "no")
