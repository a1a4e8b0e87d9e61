"""Lays out a patch as numbered lines under each file's name, and compares two patches."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from prism_core.intake.patch import parse_patch

MAX_LINES, MAX_LINE_CHARS = 3000, 500
MAX_COMPARED_LINES = 10_000
HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+(\d{1,9})")
UNSEEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2066-\u2069\ufeff]")
"""Characters that would hide code from a reader, or show it in another order than Python's."""
Kind = Literal["added", "deleted", "hunk", "same"]
KINDS: dict[str, Kind] = {"+": "added", "-": "deleted", "\\": "hunk"}


class Line(NamedTuple):
    kind: Kind
    number: int | None
    """The line's number in the patched file."""
    text: str


@dataclass(frozen=True)
class File:
    path: str
    added: int
    deleted: int
    lines: list[Line]


@dataclass(frozen=True)
class Diff:
    files: list[File]
    is_cut: bool

    def anchor(self, path: str, number: int) -> str | None:
        """Returns the HTML id of a line, or None if the line is not shown."""
        for index, file in enumerate(self.files, 1):
            if file.path == path and any(line.number == number for line in file.lines):
                return f"f{index}-{number}"
        return None


def diff_of(patch: bytes, room: int = MAX_LINES) -> Diff:
    """Returns every file of a patch, but only the first `room` lines in all."""
    files = []
    for section in parse_patch(patch):
        lines = list(itertools.islice(_lines(section.text), max(room + 1, 0)))
        files.append(File(section.path, section.added, section.deleted, lines[: max(room, 0)]))
        room -= len(lines)
    return Diff(files, is_cut=room < 0)


class FileDifference(NamedTuple):
    path: str
    only: tuple[list[Line] | None, ...]
    """For each patch, the changes that the other lacks. None if it leaves the file alone."""


@dataclass(frozen=True)
class Differences:
    files: list[FileDifference]
    same: list[str]
    """The files that both patches change in exactly the same way."""
    is_cut: bool


def differences(a: bytes, b: bytes) -> Differences:
    """Returns, file by file, the added and deleted lines that only one of two patches has.

    Lines are counted and not aligned, since aligning can take quadratic time on a stranger's text.
    """
    texts = [{section.path: section.text for section in parse_patch(each)} for each in (a, b)]
    diffs = [diff_of(each, MAX_COMPARED_LINES) for each in (a, b)]
    first, second = ({file.path: file.lines for file in diff.files} for diff in diffs)
    files, same, room = [], [], MAX_LINES
    for path in sorted(first | second):
        if texts[0].get(path) == texts[1].get(path):
            same.append(path)
            continue
        only: list[list[Line] | None] = []
        for ours, theirs in ((first, second), (second, first)):
            lines = _lacking(ours.get(path, []), theirs.get(path, []))
            only.append(lines[: max(room, 0)] if path in ours else None)
            room -= len(lines)
        files.append(FileDifference(path, tuple(only)))
    return Differences(files, same, room < 0 or any(diff.is_cut for diff in diffs))


def _lacking(ours: list[Line], theirs: list[Line]) -> list[Line]:
    unmatched, lacking = Counter(line.text for line in theirs), []
    for line in ours:
        unmatched[line.text] -= 1
        if line.kind in ("added", "deleted") and unmatched[line.text] < 0:
            lacking.append(line)
    return lacking


def _lines(text: str) -> Iterator[Line]:
    number = None
    for raw in text.removesuffix("\n").split("\n"):
        line = raw.removesuffix("\r")
        if hunk := HUNK.match(line):
            number = int(hunk[1])
            yield Line("hunk", None, _escape_line(line))
        elif number is None:
            if line.startswith(("rename from", "copy from", "deleted file")):
                yield Line("hunk", None, _escape_line(line))
        elif (kind := KINDS.get(line[:1], "same")) in ("added", "same"):
            yield Line(kind, number, _escape_line(line))
            number += 1
        else:
            yield Line(kind, None, _escape_line(line))


def _escape_line(line: str) -> str:
    shown = UNSEEN.sub(lambda found: f"<U+{ord(found[0]):04X}>", line[:MAX_LINE_CHARS])
    more = len(line) - MAX_LINE_CHARS
    return f"{shown} … {more:,} more characters" if more > 0 else shown
