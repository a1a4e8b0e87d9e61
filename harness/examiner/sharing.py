"""The choices of a question begin alike. Where the model allows it, that part is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.examiner.candidate import Candidate
from harness.examiner.spans import Numbers, Span

MAX_PACKED_TOKENS = 2048
"""A packed row's mask is its length squared."""
EXACT_NATS, ROUNDED_NATS = 1e-3, 0.1
"""The mean gap a token that packing may show, in float32 and in a 16-bit model."""


@dataclass(frozen=True)
class Row:
    """A stem, then each distinct ending. A token sees the stem and its own ending, no other."""

    members: list[int]
    """The spans that it answers."""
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
    """The answers to those spans that sharing reaches. The plain path is left the others."""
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
    """With no mask, only choices with the very same input can share: those of one token."""
    if not row.is_packed:
        return [row]
    alike: dict[tuple[int, ...], list[int]] = {}
    for member in row.members:
        alike.setdefault(tuple(spans[member].ids[:-1]), []).append(member)
    return [share(spans, members) for members in alike.values()]


def _agrees(candidate: Candidate, spans: Sequence[Span], packed: Sequence[Row]) -> bool:
    """On the last ending of the longest row, where an ignored mask or window would show most."""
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
