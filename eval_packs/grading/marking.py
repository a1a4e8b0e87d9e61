"""Marks each item against its answer, and writes the inference traces that show the marking.

Traces are for people to read, and scoring never uses them. They hold prompts and answers, so they
are as secret as the key.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from eval_packs.exam.key import AnyEntry, ChoiceEntry, Key, LineEntry, TextEntry, WordEntry
from eval_packs.grading.metrics import bits_per_byte, usable_loss
from eval_packs.groups.g5_long_context.measures import line_is_right
from eval_packs.pack.words import first_word
from harness.protocol import exam as protocol
from prism_core.record import Record

FORMAT = 1
CAPS = {
    "items": 2500,
    "items_per_group": 400,
    "prompt_chars": 4000,
    "choice_chars": 512,
    "generated_chars": 1024,
    "bytes": 4 << 20,
}
EXCERPT_CHARS = 200


class GradedItem(Record):
    group: str
    task: str
    row: int
    """The item's position in the source file, from 0."""
    metric: str
    cluster: str
    value: float
    correct: bool | None
    """None is for items measured on a scale, which are neither right nor wrong."""
    logprobs: list[float] | None
    """Each choice's log-probability, in source order."""
    answered: bool


def mark(entry: AnyEntry, answers: Mapping[str, protocol.Answer]) -> GradedItem:
    """Grades one item. An answer that is absent, malformed or impossible counts as wrong."""
    answer = answers.get(entry.id)
    text = answer.text if isinstance(answer, protocol.GenerateAnswer) else None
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
        **entry.model_dump(include={"group", "task", "row", "metric", "cluster"}),
        value=value,
        correct=correct,
        logprobs=logprobs,
        answered=answered,
    )


def pick(logprobs: Sequence[float], divisors: Sequence[int]) -> int:
    """Returns the best choice. A tie goes to the first in source order, whatever the shuffle."""
    return max(range(len(logprobs)), key=lambda i: logprobs[i] / divisors[i])


def _logprobs(answer: protocol.Answer | None, order: Sequence[int]) -> list[float] | None:
    """Returns the log-probabilities in source order, or None if the answer is unusable."""
    if not isinstance(answer, protocol.ChoicesAnswer) or len(answer.logprobs) != len(order):
        return None
    if max(answer.logprobs) > 0:
        return None
    return [logprob for _, logprob in sorted(zip(order, answer.logprobs, strict=True))]


def inference_traces(
    exam: protocol.Exam, key: Key, responses: protocol.Responses
) -> dict[str, Any]:
    requests = {request.id: request for request in exam.requests}
    turns: Counter[tuple[str, str]] = Counter()

    def turn(entry: AnyEntry) -> int:
        turns[entry.group, entry.task] += 1
        return turns[entry.group, entry.task]

    items: list[dict[str, Any]] = []
    per_group: Counter[str] = Counter()
    size = 0
    for entry in sorted(key.entries, key=turn):  # a row of each task in turn, so caps cut evenly
        if len(items) < CAPS["items"] and per_group[entry.group] < CAPS["items_per_group"]:
            item = _trace(entry, requests[entry.id], responses)
            if size + (cost := len(json.dumps(item)) + 2) <= CAPS["bytes"]:
                items.append(item)
                per_group[entry.group] += 1
                size += cost
    return {
        "format": FORMAT,
        "caps": CAPS,
        "truncated": len(items) < len(key.entries),
        "n_items": len(items),
        "bytes_approx": size,
        "items": items,
    }


def _trace(
    entry: AnyEntry, request: protocol.Request, responses: protocol.Responses
) -> dict[str, Any]:
    """Returns one item's trace. It omits a long context and keeps the end of a long prompt."""
    graded, answer = mark(entry, responses.answers), responses.answers.get(entry.id)
    trace = graded.model_dump(include={"group", "task", "cluster", "value", "answered"})
    if isinstance(entry, ChoiceEntry) and isinstance(request, protocol.Choices):
        pairs = [pair for _, pair in sorted(zip(entry.order, request.pairs, strict=True))]
        trace["prompt"] = pairs[entry.gold][0][-CAPS["prompt_chars"] :]
        trace["choices"] = [choice[: CAPS["choice_chars"]] for _, choice in pairs]
        trace["gold"] = entry.gold
        if graded.logprobs:
            trace["selected"] = pick(graded.logprobs, entry.divisors)
            trace["logprobs"] = [
                {"sum_lp": total, "norm_lp": total / divisor}
                for total, divisor in zip(graded.logprobs, entry.divisors, strict=True)
            ]
    elif isinstance(entry, WordEntry | LineEntry) and isinstance(request, protocol.Generate):
        gold = entry.word if isinstance(entry, WordEntry) else entry.answers[0]
        trace["prompt"] = request.prompt[-CAPS["prompt_chars"] :]
        trace["gold"] = gold[: CAPS["choice_chars"]]
        if isinstance(answer, protocol.GenerateAnswer):
            trace["generated"] = answer.text[: CAPS["generated_chars"]]
    elif isinstance(request, protocol.Loss):
        trace["excerpt"] = request.text[:EXCERPT_CHARS]
    return trace
