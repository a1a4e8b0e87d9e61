"""Generates G3's puzzles, which ask a model to recall something from its context.

Each context holds every choice equally often, each beside a cue of its own. Only the last words say
which cue is meant.
"""

from random import Random

from eval_packs.groups.generated.puzzle import Puzzle

_SYLLABLES = [consonant + vowel for consonant in "bdfjlmnstv" for vowel in "aeiou"]
_WORDS = [first + second for first in _SYLLABLES for second in _SYLLABLES if first != second]
_FILLER_SENTENCES = ("Rain falls.", "Birds sing.", "Time passes.", "Dogs bark.", "Ships sail.")
_CHOICES = 4
_COPIED_WORDS = 16
_PASSKEY_FILLERS = 40


def mqar(rng: Random, *, pairs: int) -> Puzzle:
    """Asks for the value of one key in a table. Values are distinct, so only one is right."""
    keys = rng.sample(_WORDS, pairs)
    values = [str(value) for value in rng.sample(range(10, 100), pairs)]
    table = " ".join(f"{key} {value}" for key, value in zip(keys, values, strict=True))
    asked = rng.randrange(pairs)
    return Puzzle(f"{table} . query: {keys[asked]} ->", values, values[asked])


def copying(rng: Random, *, gap: int) -> Puzzle:
    """Asks for the next word of a list, after one to three of its words are repeated past a gap.

    The repeat starts anywhere: from the list's start, the earliest choice would be the right one.
    It covers no choice, which would otherwise be seen twice and so be known to be wrong.
    """
    words = rng.sample(_WORDS, _COPIED_WORDS)
    cue = rng.choice((1, 2, 3))
    slots = sorted(rng.sample(range(_COPIED_WORDS - _CHOICES * cue), _CHOICES))
    places = [slot + cue * count for count, slot in enumerate(slots, start=1)]
    asked = rng.choice(places)
    fillers = [rng.choice(_SYLLABLES) for _ in range(max(1, gap))]
    context = " ".join([*words, "|", *fillers, "|", *words[asked - cue : asked]])
    return Puzzle(context, [words[place] for place in places], words[asked])


def induction(rng: Random) -> Puzzle:
    """Asks which word twice followed the last word. Each showing has its own order and fillers."""
    words = rng.sample(_WORDS, 2 * _CHOICES)
    pairs = list(zip(words[:_CHOICES], words[_CHOICES:], strict=True))
    shown = rng.sample(pairs, _CHOICES) + rng.sample(pairs, _CHOICES)
    text = " ".join(f"{first} {second} {rng.choice(_SYLLABLES)}" for first, second in shown)
    cue, answer = rng.choice(pairs)
    return Puzzle(f"{text} {cue}", words[_CHOICES:], answer)


def passkey(rng: Random) -> Puzzle:
    """Asks for one of four five-digit keys, each hidden at a random depth in filler."""
    leads = [f"The {name} key is" for name in rng.sample(_WORDS, _CHOICES)]
    keys = [str(key) for key in rng.sample(range(10_000, 100_000), _CHOICES)]
    sentences = [rng.choice(_FILLER_SENTENCES) for _ in range(_PASSKEY_FILLERS)]
    for lead, key in zip(leads, keys, strict=True):
        sentences.insert(rng.randrange(len(sentences) + 1), f"{lead} {key}.")
    asked = rng.randrange(_CHOICES)
    return Puzzle(" ".join([*sentences, leads[asked]]), keys, keys[asked])
