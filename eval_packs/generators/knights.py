"""Knights and knaves: who is which, from what each of them says."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from random import Random

from eval_packs.generators.puzzle import Puzzle, yes_or_no

_NAMES = ("Ann", "Ben", "Eva", "Joe", "Kim", "Max", "Sam", "Tom")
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
    """Asks after either role, so that "yes" is right half the time whatever was said."""
    names = rng.sample(_NAMES, people)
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
