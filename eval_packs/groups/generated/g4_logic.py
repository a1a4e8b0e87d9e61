"""Generates G4's boolean expressions, ProofWriter-style rule chains, and knights and knaves."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product
from random import Random

from eval_packs.groups.generated.puzzle import Puzzle, yes_or_no

_VALUES = {"true": True, "false": False}

_NAMES = ("Anne", "Bob", "Dave", "Erin", "Fred", "Gary", "Jane", "Lucy")
_TRAITS = ("big", "bold", "calm", "cold", "fast", "kind", "loud", "nice", "rich", "shy", "tall")

_ISLANDERS = ("Ann", "Ben", "Eva", "Joe", "Kim", "Max", "Sam", "Tom")
_RULES = "Knights always tell the truth and knaves always lie."
_CLAIMS: dict[str, Callable[[bool, bool], bool]] = {
    "{a} is a knight": lambda a, b: a,
    "{a} is a knave": lambda a, b: not a,
    "{a} and {b} are both knights": lambda a, b: a and b,
    "{a} and {b} are both knaves": lambda a, b: not (a or b),
    "{a} or {b} is a knight": lambda a, b: a or b,
    "{a} or {b} is a knave": lambda a, b: not (a and b),
    "{a} and {b} are the same kind": lambda a, b: a == b,
    "{a} and {b} are different kinds": lambda a, b: a != b,
}
"""A claim may name its speaker: two people who speak only of each other never have one solution."""


def expression(rng: Random) -> Puzzle:
    """Asks the value of one of a true and a false expression with equal literals and operators.

    In a tree drawn freely, the commoner literal is usually the answer.
    """
    true, false = rng.choice(_matched_pairs())
    text, answer = rng.choice(((true, "true"), (false, "false")))
    return Puzzle(f"Question: What is {text}?\nAnswer:", tuple(_VALUES), answer)


@cache
def _matched_pairs() -> list[tuple[str, str]]:
    """Returns every true and false pair of depth 2 that differ only in where operators stand."""
    alike: defaultdict[tuple[str, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for text, value in _trees(2).items():
        words = text.replace("(", "").replace(")", "").split()
        literals = [word for word in words if word in _VALUES]
        operators = sorted(word for word in words if word not in _VALUES)
        alike[*literals, *operators][value].append(text)
    return [pair for false, true in alike.values() for pair in product(true, false)]


def _trees(depth: int) -> dict[str, bool]:
    """Returns every expression of at most this depth, with its value."""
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


def rule_chain(rng: Random, *, depth: int) -> Puzzle:
    """Two people each start a chain of `depth` rules; the question names the end of either.

    A "no" is thus about a trait that the text mentions just as it does the trait of a "yes".
    """
    names = rng.sample(_NAMES, 2)
    traits = rng.sample(_TRAITS, 2 * (depth + 1))
    chains = traits[: depth + 1], traits[depth + 1 :]
    facts = [f"{name} is {chain[0]}." for name, chain in zip(names, chains, strict=True)]
    rules = [f"If someone is {a}, they are {b}." for chain in chains for a, b in pairwise(chain)]
    rng.shuffle(rules)
    person, asked = rng.randrange(2), rng.randrange(2)
    question = f"Does it follow that {names[person]} is {chains[asked][-1]}?"
    return yes_or_no(" ".join(facts + rules), question, person == asked)


@dataclass(frozen=True)
class _Statement:
    speaker: int
    claim: str
    a: int
    b: int

    def fits(self, knights: tuple[bool, ...]) -> bool:
        return knights[self.speaker] == _CLAIMS[self.claim](knights[self.a], knights[self.b])

    def text(self, names: list[str]) -> str:
        claim = self.claim.format(a=names[self.a], b=names[self.b])
        return f'{names[self.speaker]} says "{claim}."'


def island(rng: Random, *, people: int) -> Puzzle:
    """Asks if someone is a knight, or a knave, so that "yes" is right half the time."""
    names = rng.sample(_ISLANDERS, people)
    statements, knights = _with_one_solution(rng, people)
    person, role = rng.randrange(people), rng.choice(("knight", "knave"))
    facts = " ".join([_RULES, *(statement.text(names) for statement in statements)])
    return yes_or_no(facts, f"Is {names[person]} a {role}?", knights[person] == (role == "knight"))


def _with_one_solution(rng: Random, people: int) -> tuple[list[_Statement], tuple[bool, ...]]:
    while True:
        statements = [
            _Statement(speaker, rng.choice(list(_CLAIMS)), *rng.sample(range(people), 2))
            for speaker in range(people)
        ]
        solutions = [
            knights
            for knights in product((True, False), repeat=people)
            if all(statement.fits(knights) for statement in statements)
        ]
        if len(solutions) == 1:
            return statements, solutions[0]
