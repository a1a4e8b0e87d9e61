"""What every generator makes: evidence to hide in filler, and what is asked about it.

All are built one way. The evidence supports several questions, each choice answers exactly one of
them, and only then is one drawn. So nothing but the question tells the gold from a distractor:
not its place, its length or how often it occurs, nor what another slot offers.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass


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
        """As an example to put before another puzzle: no filler, and the last slot answered."""
        slot = self.slots[-1]
        return f"{self.head}{self.separator.join(self.evidence)}{slot.tail} {slot.answer}\n\n"


def interleave(rng: random.Random, threads: Sequence[Sequence[str]]) -> list[str]:
    """A random merge that keeps each thread's own order."""
    turns = [i for i, thread in enumerate(threads) for _ in thread]
    rng.shuffle(turns)
    remaining = [iter(thread) for thread in threads]
    return [next(remaining[i]) for i in turns]
