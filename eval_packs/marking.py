"""Marking one item against its answer. One that is absent, misshapen or impossible is wrong."""

from collections.abc import Mapping, Sequence

from eval_packs.key import AnyEntry, ChoiceEntry, LineEntry, TextEntry
from eval_packs.long_context import line_is_right
from eval_packs.losses import bits_per_byte, usable_loss
from eval_packs.words import first_word
from harness.protocol.exam import Answer, ChoicesAnswer, GenerateAnswer
from prism_core.record import Record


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


def mark(entry: AnyEntry, answers: Mapping[str, Answer]) -> GradedItem:
    answer = answers.get(entry.id)
    text = answer.text if isinstance(answer, GenerateAnswer) else None
    logprobs, answered = None, text is not None
    correct: bool | None = None
    if isinstance(entry, TextEntry):
        loss = usable_loss(answer)
        nats = None if loss is None else loss.span_nats if entry.key_tokens else loss.nats
        answered, value = nats is not None, bits_per_byte(nats, entry.utf8_bytes)
    else:
        if isinstance(entry, ChoiceEntry):
            logprobs = _logprobs(answer, entry.order)
            answered = logprobs is not None
            correct = logprobs is not None and pick(logprobs, entry.divisors) == entry.gold
        elif isinstance(entry, LineEntry):
            correct = text is not None and line_is_right(text, entry.answers)
        else:
            logprobs = _logprobs(answers.get(entry.reference_id or ""), [0])
            correct = text is not None and first_word(text) == entry.word
        value = float(correct)
    return GradedItem(
        group=entry.group,
        task=entry.task,
        row=entry.row,
        metric=entry.metric,
        cluster=entry.cluster,
        value=value,
        correct=correct,
        logprobs=logprobs,
        answered=answered,
    )


def pick(logprobs: Sequence[float], divisors: Sequence[int]) -> int:
    """The first of the best, in source order, so the shuffle never decides a tie."""
    return max(range(len(logprobs)), key=lambda i: logprobs[i] / divisors[i])


def _logprobs(answer: Answer | None, order: Sequence[int]) -> list[float] | None:
    """A usable answer's log-probabilities, put back in source order."""
    if not isinstance(answer, ChoicesAnswer) or len(answer.logprobs) != len(order):
        return None
    if max(answer.logprobs) > 0:
        return None
    return [logprob for _, logprob in sorted(zip(order, answer.logprobs, strict=True))]
