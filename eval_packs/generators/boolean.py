"""The value of an expression in `and`, `or` and `not`."""

from collections import defaultdict
from functools import cache
from itertools import product
from random import Random

from eval_packs.generators.puzzle import Puzzle

_VALUES = {"true": True, "false": False}


def expression(rng: Random) -> Puzzle:
    """One of a true and a false expression that have the same literals and the same operators.

    In a tree drawn freely, the commoner literal is usually the answer.
    """
    true, false = rng.choice(_twins())
    text, answer = rng.choice(((true, "true"), (false, "false")))
    return Puzzle(f"Question: What is {text}?\nAnswer:", tuple(_VALUES), answer)


@cache
def _twins() -> list[tuple[str, str]]:
    """Every true and false pair of depth 2 that differ only in where the operators stand."""
    alike: defaultdict[tuple[str, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for text, value in _trees(2).items():
        words = text.replace("(", "").replace(")", "").split()
        literals = [word for word in words if word in _VALUES]
        operators = sorted(word for word in words if word not in _VALUES)
        alike[*literals, *operators][value].append(text)
    return [pair for false, true in alike.values() for pair in product(true, false)]


def _trees(depth: int) -> dict[str, bool]:
    """Every expression of at most this depth, with its value."""
    trees = dict(_VALUES)
    if depth == 0:
        return trees
    parts = {
        text if text in _VALUES else f"({text})": value for text, value in _trees(depth - 1).items()
    }
    for left, left_value in parts.items():
        trees[f"not {left}"] = not left_value
        for right, right_value in parts.items():
            trees[f"{left} and {right}"] = left_value and right_value
            trees[f"{left} or {right}"] = left_value or right_value
    return trees
