import random
from types import SimpleNamespace

import pytest

from benchmarks.blind_rules import blind_right
from eval_packs.exam.key import ChoiceEntry, WordEntry
from harness.protocol.exam import Choices, Exam, Generate

PLACE = {"group": "g2", "task": "t", "row": 0, "metric": "m", "cluster": "c"}
ITEMS = 400


def accuracy(pairs):
    entries, requests = zip(*pairs, strict=True)
    found = blind_right(Exam(requests=list(requests)), SimpleNamespace(entries=entries))
    return found["g2", "t"] / len(entries)


def choice_items(make):
    rng = random.Random(0)
    for number in range(ITEMS):
        texts, gold = make(rng)
        order = rng.sample(range(len(texts)), len(texts))
        yield (
            ChoiceEntry(**PLACE, id=str(number), order=order, divisors=[1] * len(texts), gold=gold),
            Choices(id=str(number), pairs=[("Q", texts[index]) for index in order]),
        )


def four(rng):
    return [" " + "x" * length for length in rng.sample(range(1, 50), 4)]


def longest(rng):
    texts = four(rng)
    return texts, texts.index(max(texts, key=len))


@pytest.mark.parametrize(
    ("make", "low", "high"),
    [
        (lambda rng: (four(rng), rng.randrange(4)), 0.25, 0.33),
        (lambda rng: ([" no", " yes"], int(rng.random() < 0.7)), 0.65, 0.75),
        (lambda rng: (four(rng), 2), 1, 1),
        (longest, 1, 1),
    ],
)
def test_it_finds_the_bias_of_a_task_and_invents_little(make, low, high):
    assert low <= accuracy(choice_items(make)) <= high


def test_a_word_can_be_guessed_by_being_common():
    words = ["door", "door", "door", "cat"]
    pairs = [
        (WordEntry(**PLACE, id=str(n), word=word), Generate(id=str(n), prompt="She saw a"))
        for n, word in enumerate(words)
    ]
    assert accuracy(pairs) == 0.75
