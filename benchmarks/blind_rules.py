"""Measures how well an answer-blind rule, which works out no answer, does on an exam.

Uniform guessing is not chance: most of BoolQ is "yes", and a model with random weights prefers
short choices, or words that it has just seen. So a rule ranks the choices by one surface feature
and always takes the same rank, counted from either end, or takes a fixed text whenever it is
offered. Where it ties or does not apply it guesses, and is credited with what a guess is worth.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from eval_packs.exam.key import ChoiceEntry, Key, LineEntry, WordEntry
from eval_packs.groups.g5_long_context.measures import line_is_right
from harness.protocol.exam import Choices, Exam, Generate

WORD = re.compile(r"\w+|\S")


def blind_right(exam: Exam, key: Key) -> dict[tuple[str, str], float]:
    """Returns how many items the best answer-blind rule gets right, by group and task.

    The rule is chosen on these very items, so on few of them it is well above chance.
    """
    requests = {request.id: request for request in exam.requests}
    choices, texts = defaultdict(list), defaultdict(list)
    for entry in key.entries:
        request = requests[entry.id]
        if isinstance(entry, ChoiceEntry) and isinstance(request, Choices):
            choices[entry.group, entry.task].append((entry, request))
        elif isinstance(entry, WordEntry | LineEntry) and isinstance(request, Generate):
            texts[entry.group, entry.task].append((entry, request))
    return {
        task: _best_choosing(choices[task]) + _best_writing(texts[task])
        for task in dict.fromkeys([*choices, *texts])
    }


def _best_choosing(items: Sequence[tuple[ChoiceEntry, Choices]]) -> float:
    gains: dict[tuple[str, str | int], float] = defaultdict(float)  # beyond a guess's, by rule
    for entry, request in items:
        gold, size = entry.order.index(entry.gold), len(entry.order)
        for index, (_, choice) in enumerate(request.pairs):
            gains["always", choice] += (index == gold) - 1 / size
        for feature, values in _features(entry, request).items():
            tied = values.count(values[gold])
            for rank, value in enumerate(sorted(values)):
                gain = (value == values[gold]) / tied - 1 / size
                gains[feature, rank] += gain
                gains[feature, rank - size] += gain
    return sum(1 / len(entry.order) for entry, _ in items) + max([0.0, *gains.values()])


def _features(entry: ChoiceEntry, request: Choices) -> dict[str, Sequence[float]]:
    """Returns each surface feature's value for each choice, in the order shown."""
    texts = [choice for _, choice in request.pairs]
    words = [WORD.findall(text) or [""] for text in texts]
    context = WORD.findall(request.pairs[0][0])
    counts, last_seen = Counter(context), {word: at for at, word in enumerate(context)}
    return {
        "position shown": range(len(texts)),
        "position in the source": entry.order,
        "characters": [len(text) for text in texts],
        "words": [len(some) for some in words],
        "word length": [len(text) / len(some) for text, some in zip(texts, words, strict=True)],
        "context length": [len(each) for each, _ in request.pairs],
        "share seen": [sum(word in counts for word in some) / len(some) for some in words],
        "times seen": [counts[some[0]] for some in words],
        "last seen": [last_seen.get(some[0], -1) for some in words],
    }


def _best_writing(items: Sequence[tuple[WordEntry | LineEntry, Generate]]) -> int:
    """Scores the best rule: the commonest answer, or each prompt's last or commonest word."""
    right: Counter[tuple[str, str]] = Counter()
    for entry, request in items:
        answers = entry.answers if isinstance(entry, LineEntry) else [entry.word]
        right.update(("always", answer) for answer in set(answers))
        words = re.findall(r"\w+", request.prompt) or [""]
        for rule, word in (("last", words[-1]), ("commonest", Counter(words).most_common(1)[0][0])):
            right["copy", rule] += line_is_right(word, answers)
    return max(right.values(), default=0)
