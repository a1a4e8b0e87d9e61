"""Word problems and sums modulo a prime.

These are built backwards: four close numbers, then the right one, then operands that give it.
Distractors drawn around a known answer would leave it in the middle of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from eval_packs.generators.puzzle import Puzzle

_NAMES = ("Ann", "Ben", "Eva", "Joe", "Kim", "Max", "Sam", "Tom")
_THINGS = ("apples", "books", "cards", "coins", "eggs", "pens", "shells", "stamps")
_SMALL = range(2, 26)
_LARGE = range(61, 98)
_MODULUS = 97


@dataclass(frozen=True)
class _Options:
    numbers: list[int]
    answer: int

    def operands(
        self, rng: Random, pool: range, count: int, first: Callable[..., int]
    ) -> list[int]:
        """`count` numbers of the pool, none of them a choice. `first` solves for the first one."""
        while True:
            rest = [rng.choice(pool) for _ in range(count - 1)]
            found = [first(self.answer, *rest), *rest]
            if found[0] in pool and not any(each in self.numbers for each in found):
                return found

    def after(self, context: str) -> Puzzle:
        return Puzzle(context, [str(number) for number in self.numbers], str(self.answer))


def _options(rng: Random, results: range, *, spread: int | None = None) -> _Options:
    """Four of `results`, which all have as many digits, by default within about a quarter."""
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
    """With `aside`, one more number has no bearing; with `large`, the operands are 61 to 97."""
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
