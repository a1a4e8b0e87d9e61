"""Inference traces: what was asked and answered, for people to read. Scoring never reads them.

They hold prompts and answers, so they are as secret as the key.
"""

import json
from collections import Counter
from typing import Any

from eval_packs.key import AnyEntry, ChoiceEntry, Key, LineEntry, WordEntry
from eval_packs.marking import mark, pick
from harness.protocol.exam import Choices, Exam, Generate, GenerateAnswer, Loss, Request, Responses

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


def inference_traces(exam: Exam, key: Key, responses: Responses) -> dict[str, Any]:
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


def _trace(entry: AnyEntry, request: Request, responses: Responses) -> dict[str, Any]:
    """A long context is left out, and a prompt keeps its end, where the question is."""
    graded, answer = mark(entry, responses.answers), responses.answers.get(entry.id)
    trace = graded.model_dump(include={"group", "task", "cluster", "value", "answered"})
    if isinstance(entry, ChoiceEntry) and isinstance(request, Choices):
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
    elif isinstance(entry, WordEntry | LineEntry) and isinstance(request, Generate):
        gold = entry.word if isinstance(entry, WordEntry) else entry.answers[0]
        trace["prompt"] = request.prompt[-CAPS["prompt_chars"] :]
        trace["gold"] = gold[: CAPS["choice_chars"]]
        if isinstance(answer, GenerateAnswer):
            trace["generated"] = answer.text[: CAPS["generated_chars"]]
    elif isinstance(request, Loss):
        trace["excerpt"] = request.text[:EXCERPT_CHARS]
    return trace
