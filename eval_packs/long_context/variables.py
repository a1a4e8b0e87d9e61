"""RULER's variable tracking: follow a value through a chain of assignments."""

import itertools
import random
from string import ascii_uppercase

from eval_packs.long_context.puzzle import Puzzle, Slot, interleave

_NOISE = ["The tide comes in and the tide goes out."]
_NAMES = ["".join(letters) for letters in itertools.product(ascii_uppercase, repeat=3)]
ASKED_NAMES, SHOWN_NAMES = _NAMES[::2], _NAMES[1::2]
"""For questions and for solved examples, so that an example assigns nothing that is asked."""


def tracking(rng: random.Random, names: list[str], *, chains: int, hops: int) -> Puzzle:
    """A slot offers every chain's variable at one hop, so there are as many choices as chains."""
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
