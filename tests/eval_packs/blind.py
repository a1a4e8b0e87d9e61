"""How well one can do on choice items without working out any answer.

A rule ranks the choices by one surface feature and always takes the same rank, counted from either
end, or takes a fixed word whenever it is offered. Where it ties or does not apply it guesses, and
is credited with what a guess is worth.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from eval_packs.pack.items import ChoiceItem

_TOKEN = re.compile(r"\w+|\S")
_OPENERS = {")": "(", "]": "[", "}": "{"}


def chance(items: Sequence[ChoiceItem]) -> float:
    return fmean(1 / len(item.pairs) for item in items)


def best_blind_accuracy(items: Sequence[ChoiceItem]) -> float:
    """The accuracy of the rule that suits these items best, so on few items it is above chance."""
    gains = defaultdict(float)  # right answers beyond a guess's, by rule
    standings = Counter()
    for item in items:
        choices = [continuation.strip() for _, continuation in item.pairs]
        for index, choice in enumerate(choices):
            gains["always", choice] += (index == item.gold) - 1 / len(choices)
        for feature, values in _features(item.pairs[0][0], choices).items():
            gold = values[item.gold]
            standings[feature, len(values), sorted(values).index(gold), values.count(gold)] += 1
    for (feature, size, below, tied), count in standings.items():
        for rank in range(size):
            gain = count * ((below <= rank < below + tied) / tied - 1 / size)
            gains[feature, rank] += gain
            gains[feature, rank - size] += gain
    return chance(items) + max(gains.values()) / len(items)


def _features(context: str, choices: list[str]) -> dict[str, list[float]]:
    tokens = _TOKEN.findall(context)
    features = {
        "position": list(range(len(choices))),
        "length": [len(choice) for choice in choices],
        "alphabet": [sorted(choices).index(choice) for choice in choices],
        **_sightings("choice", choices, tokens),
    }
    if all(choice.isdigit() for choice in choices):
        numbers = [int(choice) for choice in choices]
        features["size"] = numbers
        features["parity"] = [number % 2 for number in numbers]
        features["from the mean"] = [abs(n * len(numbers) - sum(numbers)) for n in numbers]
    if all(choice in _OPENERS for choice in choices):
        openers = [_OPENERS[choice] for choice in choices]
        features |= _sightings("opener", openers, tokens)
        features["unclosed"] = [tokens.count(_OPENERS[c]) - tokens.count(c) for c in choices]
    return features


def _sightings(name: str, words: list[str], tokens: list[str]) -> dict[str, list[float]]:
    backwards = tokens[::-1]
    counts = [tokens.count(word) for word in words]
    seen = list(zip(words, counts, strict=True))
    return {
        f"{name} count": counts,
        f"{name} first seen": [tokens.index(w) if n else len(tokens) for w, n in seen],
        f"{name} last seen": [backwards.index(w) if n else len(tokens) for w, n in seen],
    }
