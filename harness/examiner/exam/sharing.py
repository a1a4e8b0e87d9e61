"""Scores the choices of a question with their common prefix, the stem, computed once.

A packed row holds the stem and then every ending, with a mask that lets a token see only the stem
and its own ending. A long stem goes into the model's cache instead, and each ending continues from
a copy. Each way is first compared with the plain path, which takes a row for each choice, and is
dropped if the two disagree.
"""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from harness.examiner.exam.candidate import Candidate, Numbers, Span
from harness.protocol.precision import TOLERANCES

SHORT_ROW_TOKENS = 2048
"""Up to this length a packed row is the cheapest way. Its mask is its length squared."""
LONG_STEM_TOKENS = 1024
"""A cache takes a call for each token of an ending, which a shorter stem does not repay."""


@dataclass(frozen=True)
class Row:
    """One row of model input: a stem, then each distinct ending."""

    members: list[int]
    """The indexes of the spans that this row answers."""
    ids: "array[int]"
    positions: "array[int]"
    endings: "array[int]"
    """For each token: 0 in the stem, or else the number of its ending."""
    reads: list[tuple[list[int], list[int]]]
    """For each member, the columns that predict its scored tokens, and those tokens."""
    context: int
    """How much of the stem comes before any scored token."""

    @property
    def is_packed(self) -> bool:
        return self.endings[-1] > 1


Ask = Callable[[Candidate, Sequence[Span], Sequence[Row]], dict[int, Numbers]]


def share(spans: Sequence[Span], members: list[int]) -> Row:
    """Lay out the spans at the indexes `members` as one row, with their common prefix once."""
    inputs = [array("i", spans[member].ids[:-1]) for member in members]
    first, last = min(inputs), max(inputs)
    both = min(len(first), len(last))
    stem = int(np.argmax(np.append(np.not_equal(first[:both], last[:both]), True)))
    context = min(stem, *(spans[member].start for member in members))
    row = Row(members, first[:stem], array("i", range(stem)), array("i", [0]) * stem, [], context)
    begins: dict[tuple[int, ...], int] = {}
    for member, tokens in zip(members, inputs, strict=True):
        if (ending := tuple(tokens[stem:])) and ending not in begins:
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
    """Score the spans that can share their stem, by index. The rest are left to the plain path."""
    if "shared" not in candidate.shortcuts:
        return {}
    width = candidate.max_context or np.inf
    fitting = [
        [each for each in members if spans[each].start < len(spans[each].ids) <= width + 1]
        for members in questions
    ]
    rows = [share(spans, members) for members in fitting if members]
    longest_packed = min(width, candidate.batching.longest_packed)
    ways: list[tuple[str, Ask, Callable[[Row], bool]]] = [
        ("packed", _ask_rows, lambda row: len(row.ids) <= min(width, SHORT_ROW_TOKENS)),
        ("cache", _ask_branches, lambda row: row.context >= LONG_STEM_TOKENS),
        ("packed", _ask_rows, lambda row: SHORT_ROW_TOKENS < len(row.ids) <= longest_packed),
    ]
    found: dict[int, Numbers] = {}
    for name, ask, suits in ways:
        if name in candidate.shortcuts:
            suited = [row for row in rows if row.is_packed and suits(row)]
            found |= ask(candidate, spans, _checked(candidate, spans, suited, name, ask))
            rows = [row for row in rows if row.members[0] not in found]
    unpacked = [each for row in rows for each in _unpacked(spans, row)]
    return found | _ask_rows(candidate, spans, unpacked)


def _unpacked(spans: Sequence[Span], row: Row) -> list[Row]:
    """Split a packed row into rows that need no mask, where only identical inputs can share."""
    if not row.is_packed:
        return [row]
    alike: dict[bytes, list[int]] = {}
    for member in row.members:
        alike.setdefault(array("i", spans[member].ids[:-1]).tobytes(), []).append(member)
    return [share(spans, members) for members in alike.values()]


def _checked(
    candidate: Candidate, spans: Sequence[Span], rows: list[Row], name: str, ask: Ask
) -> list[Row]:
    """Return the rows on which a shortcut may be used, and drop it if it gives other numbers.

    It is compared with the plain path on the longest row's last ending, where faults show. Where
    either has no answer, perhaps for lack of memory, it is kept to clearly shorter rows.
    """
    while rows:
        row = max(rows, key=lambda each: each.positions[-1])
        member = row.members[max(range(len(row.reads)), key=lambda each: row.reads[each][0][-1])]
        with candidate.checking():
            short = ask(candidate, spans, [row]).get(member)
            [plain] = [None] if short is None else candidate.ask_plainly([spans[member]])
        if short is not None and plain is not None:
            if np.abs(short - plain).mean() <= TOLERANCES[candidate.precision].shortcut_nats:
                return rows
            candidate.shortcuts.discard(name)
            return []
        rows = [each for each in rows if each.positions[-1] < 0.75 * row.positions[-1]]
    return []


def _ask_rows(candidate: Candidate, _: Sequence[Span], rows: Sequence[Row]) -> dict[int, Numbers]:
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


def _ask_branches(
    candidate: Candidate, spans: Sequence[Span], rows: Sequence[Row]
) -> dict[int, Numbers]:
    """Have the jail read each row's context into its cache, and step through every choice."""
    found = {}
    for done, row in enumerate(sorted(rows, key=lambda each: each.context), 1):
        if candidate.out_of_time:
            break
        branches = [list(spans[member].ids[row.context :]) for member in row.members]
        candidate.positions += row.context + sum(len(branch) - 1 for branch in branches)
        reply = candidate.call("branches", {"branches": branches}, row.ids[: row.context].tobytes())
        if reply is not None:
            answers = candidate.split(reply, [len(branch) for branch in branches])
            for member, numbers in zip(row.members, answers, strict=True):
                if numbers is not None:
                    found[member] = numbers[spans[member].start - row.context :]
        candidate.on_progress(done, len(rows))
    return found
