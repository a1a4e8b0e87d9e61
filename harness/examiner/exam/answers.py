"""Answers choice, loss and generation requests from the numbers that the model gives."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence

from harness.examiner.exam.candidate import Candidate, Numbers, Span
from harness.examiner.exam.encoding import RAW_NATS_PER_BYTE, Encoder
from harness.examiner.exam.sharing import shared_logprobs
from harness.examiner.tokenizer import Tokenizer
from harness.protocol.exam import Choices, ChoicesAnswer, Generate, GenerateAnswer, Loss, LossAnswer

LONG_PROMPT_TOKENS = 1024
"""On a GPU, shorter prompts are cheaper to repeat in one batch than to decode one by one."""
CLOSED = {
    # U+FFFD is a character whose last bytes are still to come, so it closes nothing.
    "word": re.compile(r"[^\W_](?:_|[^\w\ufffd])"),
    "line": re.compile(r"\S.*\n"),
}


def answer_choices(
    candidate: Candidate, requests: Sequence[Choices], encoder: Encoder | None = None
) -> dict[str, ChoicesAnswer]:
    encoded = list(map((encoder or Encoder(candidate.tokenizer)).choices, requests))
    spans, numbers = [span for pairs in encoded for span, _ in pairs], itertools.count()
    questions = [[next(numbers) for _ in pairs] for pairs in encoded]
    claimed = iter(candidate.logprobs(spans, shared_logprobs(candidate, spans, questions)))
    answers = {}
    for request, pairs in zip(requests, encoded, strict=True):
        logprobs = [
            float(found.sum()) - charge
            for found, (_, charge) in zip(itertools.islice(claimed, len(pairs)), pairs, strict=True)
            if found is not None
        ]
        if len(logprobs) == len(pairs):
            answers[request.id] = ChoicesAnswer(logprobs=logprobs)
    return answers


def answer_losses(
    candidate: Candidate, requests: Sequence[Loss], unigram: Numbers | None
) -> dict[str, LossAnswer]:
    """Score each text. `unigram` holds a log-probability for each token of the vocabulary."""
    tokenizer = candidate.tokenizer
    opening = tokenizer.opening
    spans = [
        Span(opening + tokenizer.encode(each.text), len(opening) + 1, _touching(tokenizer, each))
        for each in requests
    ]
    answers = {}
    for request, span, found in zip(requests, spans, candidate.logprobs(spans), strict=True):
        if found is None:
            continue
        nats, span_nats = -float(found.sum()), -float(found[list(span.marked)].sum())
        if not tokenizer.round_trips(span.ids[len(opening) :], request.text):
            nats = span_nats = max(nats, RAW_NATS_PER_BYTE * len(request.text.encode()))
        answers[request.id] = LossAnswer(
            nats=nats,
            tokens=len(found),
            span_nats=None if request.spans is None else span_nats,
            unigram_nats=None if unigram is None else -float(unigram[list(span.ids[1:])].sum()),
        )
    return answers


def _touching(tokenizer: Tokenizer, request: Loss) -> list[int]:
    """Return the indexes of the scored tokens that touch one of the request's spans."""
    if not request.spans:
        return []
    inside = {at for start, end in request.spans for at in range(start, end)}
    # A lone space may have been trimmed to an empty range, which then lies at its end.
    return [
        index
        for index, (start, end) in enumerate(tokenizer.offsets(request.text)[1:])
        if not inside.isdisjoint(range(min(start, end - 1), end))
    ]


def answer_generations(
    candidate: Candidate, requests: Sequence[Generate], encoder: Encoder | None = None
) -> dict[str, GenerateAnswer]:
    """Decode a token at a time. The jail never learns when a prompt will stop."""
    tokenizer = candidate.tokenizer
    encoder = encoder or Encoder(tokenizer)
    prompts = {each.id: encoder.prompt(each) for each in requests}
    shortest = LONG_PROMPT_TOKENS if candidate.gpu_type else 1
    asked = sorted((r for r in requests if prompts[r.id]), key=lambda r: len(prompts[r.id]))
    cached = [r for r in asked if "cache" in candidate.shortcuts and len(prompts[r.id]) >= shortest]
    answers = _decode(tokenizer, asked[: len(asked) - len(cached)], prompts, candidate.next_tokens)
    for done, request in enumerate(cached, 1):
        answers |= _decode(
            tokenizer, [request], prompts, lambda one: [candidate.next_token_cached(one[0])]
        )
        candidate.on_progress(done, len(cached))
    return answers


def _decode(
    tokenizer: Tokenizer,
    unfinished: list[Generate],
    prompts: Mapping[str, list[int]],
    next_tokens: Callable[[list[list[int]]], list[int | None]],
) -> dict[str, GenerateAnswer]:
    """Decode the prompts together, adding one token to each unfinished prompt in every round."""
    decoded: dict[str, list[int]] = {request.id: [] for request in unfinished}
    answers = {}
    while unfinished:
        asked, unfinished = unfinished, []
        tokens = next_tokens([prompts[each.id] + decoded[each.id] for each in asked])
        for request, token in zip(asked, tokens, strict=True):
            if token is None:
                continue
            ended = token == tokenizer.report.eos_token_id
            new = decoded[request.id]
            if not ended:
                new.append(token)
            # Decoded beside the prompt's end, as some decoders drop a leading space.
            tail = prompts[request.id][-8:]
            text = tokenizer.decode(tail + new)[len(tokenizer.decode(tail)) :]
            if ended or len(new) >= request.max_tokens or CLOSED[request.until].search(text):
                answers[request.id] = GenerateAnswer(text=text)
            else:
                unfinished.append(request)
    return answers
