"""Composing permutations of five things, which takes a state carried through every step."""

from itertools import permutations
from random import Random

from eval_packs.generators.puzzle import Puzzle

_PERMUTATIONS = list(permutations(range(5)))


def composition(rng: Random, *, steps: int) -> Puzzle:
    """A product of uniform permutations is uniform, so it looks like any of its distractors."""
    maps = [rng.choice(_PERMUTATIONS) for _ in range(steps)]
    result = _PERMUTATIONS[0]
    for step in maps:
        result = tuple(step[place] for place in result)
    others = rng.sample([each for each in _PERMUTATIONS if each != result], 3)
    lines = "\n".join(map(_spell, maps))
    context = f"Each line says where 0 1 2 3 4 go.\n{lines}\nAfter all in turn, they go to"
    return Puzzle(context, [_spell(each) for each in (result, *others)], _spell(result))


def _spell(permutation: tuple[int, ...]) -> str:
    return " ".join(map(str, permutation))
