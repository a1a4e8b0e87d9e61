"""RULER's needles: numbers bound to pairs of words, in a haystack of more such needles."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from eval_packs.long_context.puzzle import Puzzle, Slot, interleave

KEYS = 4
_KEPT_BACK = 512
_HEAD = "Remember these numbers.\n"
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


@dataclass(frozen=True)
class Needles:
    """A haystack, with keys and numbers for evidence that it does not use."""

    filler: Sequence[str]
    keys: Sequence[str]
    numbers: Sequence[str]

    def multi_key(self, rng: random.Random) -> Puzzle:
        numbers = self._draw(rng, values=1)
        key = rng.choice(list(numbers))
        tail = f"\n\nQuestion: What is the number for {key}?\nAnswer: The number for {key} is"
        return self._puzzle(rng, numbers, [_slot(tail, numbers, key)])

    def multi_query(self, rng: random.Random) -> Puzzle:
        """Every key is asked for at once. A slot is one of them, with no other answered first."""
        numbers = self._draw(rng, values=1)
        question = f"\n\nQuestion: What are the numbers for {', '.join(numbers)}?\nAnswer:"
        slots = [_slot(f"{question} The number for {key} is", numbers, key) for key in numbers]
        return self._puzzle(rng, numbers, slots)

    def multi_value(self, rng: random.Random, values: int) -> Puzzle:
        """Every key has several numbers. The nth slot offers the nth number of each."""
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
            head=_HEAD, evidence=evidence, filler=self.filler, separator="\n", slots=slots
        )


def draw_needles(rng: random.Random, pieces: int) -> tuple[Needles, Needles]:
    """Needles for questions and for solved examples, which share no key and no number."""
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
