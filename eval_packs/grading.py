"""Grading responses against a key.

The key alone sets every denominator. Were a failed item dropped, a model could raise its score by
failing whenever it was unsure.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import mean

from eval_packs.key import ChoiceEntry, HeldoutEntry, Key, WordEntry
from eval_packs.metrics import Metric
from eval_packs.words import first_word
from harness.protocol.exam import Answer, ChoicesAnswer, GenerateAnswer, LossAnswer, Responses
from prism_core.record import Record

GRADER_VERSION = 1
"""Raise it whenever the same key and responses would get different grades."""

UNANSWERED_BITS_PER_BYTE = 8.0
UNANSWERED_BITS_PER_TOKEN = 4 * UNANSWERED_BITS_PER_BYTE
"""No answer, no token count. Four bytes a token costs more than guessing over any vocabulary."""


class GradedItem(Record):
    group: str
    task: str
    row: int
    """0-based, in the source file."""
    metric: str
    cluster: str
    value: float
    correct: bool | None
    """None is for items measured on a scale, which are neither right nor wrong."""
    logprobs: list[float] | None
    """In source choice order."""
    answered: bool


class Heldout(Record):
    """Means over documents, so that a long one counts no more than a short one."""

    bits_per_byte: float
    bits_per_token: float
    unigram_bits_per_byte: float | None
    """What token frequencies alone achieve. None unless every answer reports it."""
    documents: int


class Grades(Record):
    metrics: dict[str, Metric]
    items: list[GradedItem]
    heldout: Heldout | None
    unanswered: int
    """Items and held-out texts with no usable answer."""
    chance: dict[str, float]
    """What uniform guessing would score, by metric."""


def grade(key: Key, responses: Responses) -> Grades:
    """An answer that is absent, misshapen or impossible is wrong. One not asked for is ignored."""
    answers = responses.answers
    items = [_grade_item(entry, answers) for entry in key.entries]
    losses = [_loss(answers.get(document.id)) for document in key.heldout]

    clusters: dict[str, dict[str, float]] = defaultdict(dict)
    guesses: dict[str, list[float]] = defaultdict(list)
    for entry, item in zip(key.entries, items, strict=True):
        clusters[item.metric][item.cluster] = item.value
        guesses[item.metric].append(1 / len(entry.order) if entry.kind == "choice" else 0.0)

    return Grades(
        metrics={
            name: Metric(value=mean(values.values()), clusters=values)
            for name, values in clusters.items()
        },
        items=items,
        heldout=_grade_heldout(key.heldout, losses) if key.heldout else None,
        unanswered=sum(not item.answered for item in items) + losses.count(None),
        chance={name: mean(values) for name, values in guesses.items()},
    )


def _grade_item(entry: ChoiceEntry | WordEntry, answers: Mapping[str, Answer]) -> GradedItem:
    answer = answers.get(entry.id)
    if isinstance(entry, ChoiceEntry):
        logprobs = _logprobs(answer, entry.order)
        answered = logprobs is not None
        correct = logprobs is not None and _pick(logprobs, entry.divisors) == entry.gold
    else:
        logprobs = _logprobs(answers.get(entry.reference_id), [0]) if entry.reference_id else None
        answered = isinstance(answer, GenerateAnswer)
        correct = isinstance(answer, GenerateAnswer) and first_word(answer.text) == entry.word
    return GradedItem(
        group=entry.group,
        task=entry.task,
        row=entry.row,
        metric=entry.metric,
        cluster=entry.cluster,
        value=float(correct),
        correct=correct,
        logprobs=logprobs,
        answered=answered,
    )


def _logprobs(answer: Answer | None, order: Sequence[int]) -> list[float] | None:
    """A usable answer's log-probabilities, put back in source order."""
    if not isinstance(answer, ChoicesAnswer) or len(answer.logprobs) != len(order):
        return None
    if max(answer.logprobs) > 0:
        return None
    return [logprob for _, logprob in sorted(zip(order, answer.logprobs, strict=True))]


def _pick(logprobs: Sequence[float], divisors: Sequence[int]) -> int:
    """The first of the best, in source order, so the shuffle never decides a tie."""
    return max(range(len(logprobs)), key=lambda i: logprobs[i] / divisors[i])


def _loss(answer: Answer | None) -> LossAnswer | None:
    if isinstance(answer, LossAnswer) and answer.tokens > 0 and 0 <= _bits(answer.nats) < math.inf:
        return answer
    return None


def _grade_heldout(
    documents: Sequence[HeldoutEntry], losses: Sequence[LossAnswer | None]
) -> Heldout:
    def per_byte(nats: Sequence[float | None]) -> float:
        return mean(
            UNANSWERED_BITS_PER_BYTE if total is None else _bits(total) / document.utf8_bytes
            for document, total in zip(documents, nats, strict=True)
        )

    reported = [loss.unigram_nats is not None for loss in losses if loss]
    unigram = per_byte([loss.unigram_nats if loss else None for loss in losses])
    return Heldout(
        bits_per_byte=per_byte([loss.nats if loss else None for loss in losses]),
        bits_per_token=mean(
            _bits(loss.nats) / loss.tokens if loss else UNANSWERED_BITS_PER_TOKEN for loss in losses
        ),
        unigram_bits_per_byte=unigram if reported and all(reported) else None,
        documents=len(documents),
    )


def _bits(nats: float) -> float:
    return nats / math.log(2)
