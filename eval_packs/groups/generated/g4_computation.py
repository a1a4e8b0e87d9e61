"""Generates G4's word problems, modular sums, bracket sequences and products of permutations.

The arithmetic puzzles are built backwards: four close numbers, then the right one, then operands
that give it. Distractors drawn around a known answer would leave the answer in the middle.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations
from random import Random

from eval_packs.groups.generated.puzzle import Puzzle

_NAMES = ("Ann", "Ben", "Eva", "Joe", "Kim", "Max", "Sam", "Tom")
_THINGS = ("apples", "books", "cards", "coins", "eggs", "pens", "shells", "stamps")
_SMALL = range(2, 26)
_LARGE = range(61, 98)
_MODULUS = 97

_BRACKETS = ("()", "[]", "{}")

_PERMUTATIONS = list(permutations(range(5)))


@dataclass(frozen=True)
class _Options:
    numbers: list[int]
    answer: int

    def operands(
        self, rng: Random, pool: range, count: int, first: Callable[..., int]
    ) -> list[int]:
        """Draws `count` numbers of the pool that are not choices. `first` solves for the first."""
        while True:
            rest = [rng.choice(pool) for _ in range(count - 1)]
            found = [first(self.answer, *rest), *rest]
            if found[0] in pool and not any(each in self.numbers for each in found):
                return found

    def after(self, context: str) -> Puzzle:
        return Puzzle(context, [str(number) for number in self.numbers], str(self.answer))


def _options(rng: Random, results: range, *, spread: int | None = None) -> _Options:
    """Draws four close choices from `results`, whose numbers must all have as many digits."""
    lowest = rng.choice(results[:-3])
    highest = min(lowest + (spread or lowest // 4 + 1), results[-1])
    numbers = rng.sample(range(lowest, highest + 1), 4)
    return _Options(numbers, rng.choice(numbers))


def _story(rng: Random, options: _Options, events: str) -> Puzzle:
    template = f"{{name}} {events}\nQuestion: How many {{things}} does {{name}} have now?\nAnswer:"
    return options.after(template.format(name=rng.choice(_NAMES), things=rng.choice(_THINGS)))


def add(rng: Random) -> Puzzle:
    options = _options(rng, range(10, 47))
    a, b = options.operands(rng, _SMALL, 2, lambda total, b: total - b)
    return _story(rng, options, f"has {a} {{things}} and gets {b} more.")


def add_subtract(rng: Random, *, aside: bool = False, large: bool = False) -> Puzzle:
    """Asks for a + b - c. `aside` adds an irrelevant number, and `large` uses operands 61 to 97."""
    pool, results = (_LARGE, range(40, 100)) if large else (_SMALL, range(10, 41))
    options = _options(rng, results)
    a, b, c = options.operands(rng, pool, 3, lambda total, b, c: total - b + c)
    events = f"has {a} {{things}}, gets {b} more and loses {c}."
    if aside:
        age = rng.choice([number for number in pool if number not in options.numbers])
        events += f" {{name}} is {age} years old."
    return _story(rng, options, events)


def add_multiply(rng: Random) -> Puzzle:
    options = _options(rng, range(100, 400))
    a, b, c = options.operands(rng, _SMALL, 3, lambda total, b, c: total - b * c)
    return _story(rng, options, f"has {a} {{things}} and gets {b} boxes of {c} each.")


def modular(rng: Random, *, operands: range) -> Puzzle:
    options = _options(rng, range(10, 91), spread=9)
    a, b = options.operands(rng, operands, 2, lambda total, b: (total - b) % _MODULUS)
    return options.after(f"({a} + {b}) mod {_MODULUS} =")


def next_closer(rng: Random, *, kinds: int, pairs: int) -> Puzzle:
    """Asks which bracket closes next, after `pairs` were opened and one of each kind is unclosed.

    Counting cannot tell which is innermost. Closed pairs of every kind come first and last, so
    neither can the order in which kinds first or last appear. Only closers are offered, since any
    opener would be a valid continuation too.
    """
    brackets = rng.sample(_BRACKETS, kinds)  # outermost first
    closed = [list(brackets), *([] for _ in range(kinds - 1)), list(brackets)]
    for _ in range(pairs - 3 * kinds):
        rng.choice(closed).append(rng.choice(brackets))
    text = _balanced(rng, closed[0])
    for pair, inside in zip(brackets, closed[1:], strict=True):
        text += pair[0] + _balanced(rng, inside)
    closers = [pair[1] for pair in brackets]
    return Puzzle(f"Close the brackets: {' '.join(text)}", closers, closers[-1])


def _balanced(rng: Random, pairs: list[str]) -> str:
    """Returns the pairs of brackets in a random order and nesting."""
    text = ""
    for pair in rng.sample(pairs, len(pairs)):
        place = rng.randrange(len(text) + 1)
        text = text[:place] + pair + text[place:]
    return text


def composition(rng: Random, *, steps: int) -> Puzzle:
    """Asks for a product of permutations of five things, which needs state kept at every step.

    A product of uniform permutations is uniform, so the answer looks like any distractor.
    """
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
