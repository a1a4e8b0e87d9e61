"""Turns choice, loss and generation requests into token ids, and the model's numbers into answers.

The choices of a question share a prefix, the stem, which is computed once where the model allows. A
packed row holds the stem and then every ending, with a mask that lets a token see only the stem and
its own ending. One packed row is first compared with the plain path, which takes a row for each
choice, and packing is dropped if the two disagree.
"""

import itertools
import math
import re
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harness.examiner.exam.candidate import Candidate, Numbers, Span
from harness.examiner.exam.fitting import Fitter
from harness.examiner.tokenizer import Tokenizer
from harness.protocol.exam import Choices, ChoicesAnswer, Generate, GenerateAnswer, Loss, LossAnswer

MAX_PACKED_TOKENS = 2048
"""The longest packed row. It is bounded because its mask is its length squared."""
EXACT_NATS, ROUNDED_NATS = 1e-3, 0.1
"""How far packing may move the mean log-probability, in float32 and in a 16-bit model."""
RAW_NATS_PER_BYTE = 8 * math.log(2)
"""The cost of uncompressed text, which is charged where the tokenizer loses some of a text."""
LONG_PROMPT_TOKENS = 1024
"""On a GPU, shorter prompts are cheaper to repeat in one batch than to decode one by one."""
CLOSED = {
    # U+FFFD is a character whose last bytes are still to come, so it closes nothing.
    "word": re.compile(r"[^\W_](?:_|[^\w\ufffd])"),
    "line": re.compile(r"\S.*\n"),
}


def encode_pair(tokenizer: Tokenizer, context: str, continuation: str) -> tuple[Span, float]:
    """Return a choice's span, and the nats that it is charged if it does not round-trip."""
    stem = context.rstrip()
    continuation = context[len(stem) :] + continuation
    stem_ids, ids = tokenizer.encode(stem), tokenizer.encode(stem + continuation)
    if len(ids) <= len(stem_ids) or ids[: len(stem_ids)] != stem_ids:  # a token spans the join
        ids = stem_ids + tokenizer.encode(continuation)
    if stem_ids:
        survived = tokenizer.decode(ids) == tokenizer.decode(stem_ids) + continuation
    else:
        survived = tokenizer.round_trips(ids, continuation)
    opening = tokenizer.opening or ([] if stem_ids else [tokenizer.report.eos_token_id or 0])
    charge = 0.0 if survived else RAW_NATS_PER_BYTE * len(continuation.encode())
    return Span(array("i", opening + ids), len(opening) + len(stem_ids)), charge


def answer_choices(
    candidate: Candidate, requests: Sequence[Choices], fitter: Fitter
) -> dict[str, ChoicesAnswer]:
    encoded = []
    for request in requests:
        prefix = fitter.prefix(request.fit, request.pairs[0][0]) if request.fit else ""
        texts = [(prefix + context, rest) for context, rest in request.pairs]
        encoded.append([encode_pair(candidate.tokenizer, *pair) for pair in texts])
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
    candidate: Candidate, requests: Sequence[Generate], fitter: Fitter
) -> dict[str, GenerateAnswer]:
    """Decode a token at a time. The jail never learns when a prompt will stop."""
    tokenizer = candidate.tokenizer
    prompts = {
        each.id: tokenizer.opening
        + tokenizer.encode((fitter.prefix(each.fit, each.prompt) if each.fit else "") + each.prompt)
        for each in requests
    }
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


@dataclass(frozen=True)
class Row:
    """One row of model input: a stem, then each distinct ending."""

    members: list[int]
    """The indexes of the spans that this row answers."""
    ids: list[int]
    positions: list[int]
    endings: list[int]
    """For each token: 0 in the stem, or else the number of its ending."""
    reads: list[tuple[list[int], list[int]]]
    """For each member, the columns that predict its scored tokens, and those tokens."""

    @property
    def is_packed(self) -> bool:
        return self.endings[-1] > 1


def share(spans: Sequence[Span], members: list[int]) -> Row:
    """Lay out the spans at the indexes `members` as one row, with their common prefix once."""
    inputs = [tuple(spans[member].ids[:-1]) for member in members]
    first, last = min(inputs), max(inputs)
    stem = next((at for at, token in enumerate(first) if token != last[at]), len(first))
    row = Row(members, list(first[:stem]), list(range(stem)), [0] * stem, [])
    begins: dict[tuple[int, ...], int] = {}
    for member, tokens in zip(members, inputs, strict=True):
        if (ending := tokens[stem:]) and ending not in begins:
            begins[ending] = len(row.ids)
            row.ids.extend(ending)
            row.positions.extend(range(stem, len(tokens)))
            row.endings.extend([len(begins)] * len(ending))
        span = spans[member]
        predicting = range(span.start - 1, len(tokens))
        columns = [at if at < stem else begins[ending] + at - stem for at in predicting]
        row.reads.append((columns, list(span.ids[span.start :])))
    return row


def shared_logprobs(
    candidate: Candidate, spans: Sequence[Span], questions: Sequence[list[int]]
) -> dict[int, Numbers]:
    """Score the spans that can share a row, by index. The rest are left to the plain path."""
    if "shared" not in candidate.shortcuts:
        return {}
    width = candidate.max_context or np.inf
    fitting = [
        [each for each in members if spans[each].start < len(spans[each].ids) <= width + 1]
        for members in questions
    ]
    rows = [share(spans, members) for members in fitting if members]
    packed = [r for r in rows if r.is_packed and len(r.ids) <= min(width, MAX_PACKED_TOKENS)]
    if "packed" in candidate.shortcuts and packed and not _agrees(candidate, spans, packed):
        candidate.shortcuts.discard("packed")
    if "packed" not in candidate.shortcuts:
        packed = []
    taken = {row.members[0] for row in packed}
    plain = [each for row in rows if row.members[0] not in taken for each in _unpacked(spans, row)]
    return _ask(candidate, packed) | _ask(candidate, plain)


def _unpacked(spans: Sequence[Span], row: Row) -> list[Row]:
    """Split a packed row into rows that need no mask, where only identical inputs can share."""
    if not row.is_packed:
        return [row]
    alike: dict[tuple[int, ...], list[int]] = {}
    for member in row.members:
        alike.setdefault(tuple(spans[member].ids[:-1]), []).append(member)
    return [share(spans, members) for members in alike.values()]


def _agrees(candidate: Candidate, spans: Sequence[Span], packed: Sequence[Row]) -> bool:
    """Compare packing with the plain path on the longest row's last ending, where faults show."""
    row = max(packed, key=lambda each: max(each.positions))
    member = row.members[max(range(len(row.reads)), key=lambda each: row.reads[each][0][-1])]
    with candidate.checking():
        short, [plain] = _ask(candidate, [row]).get(member), candidate.ask_plainly([spans[member]])
    allowed = ROUNDED_NATS if candidate.rounds else EXACT_NATS
    return short is not None and plain is not None and np.abs(short - plain).mean() <= allowed


def _ask(candidate: Candidate, rows: Sequence[Row]) -> dict[int, Numbers]:
    def ask(batch: Sequence[int]) -> list[list[Numbers | None]] | None:
        some = [rows[index] for index in batch]
        tables = np.zeros((3, len(some), max(len(row.ids) for row in some)), dtype=np.int32)
        for at, row in enumerate(some):
            tables[:, at, : len(row.ids)] = row.ids, row.positions, row.endings
        candidate.positions += tables[0].size
        fields = {"reads": [row.reads for row in some], "packed": some[0].is_packed}
        if (payload := candidate.call("shared", fields, tables.tobytes())) is None:
            return None
        sizes = [len(columns) for row in some for columns, _ in row.reads]
        numbers = iter(candidate.split(payload, sizes))
        return [[next(numbers) for _ in row.members] for row in some]

    answers = candidate.in_batches([len(row.ids) for row in rows], ask)
    return {
        member: numbers
        for row, found in zip(rows, answers, strict=True)
        for member, numbers in zip(row.members, found or (), strict=False)
        if numbers is not None
    }
