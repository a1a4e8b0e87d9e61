"""Lays out a patch as numbered lines under each file's name."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from prism_core.intake.patch import parse_patch

MAX_LINES, MAX_LINE_CHARS = 3000, 500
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


def diff_of(patch: bytes) -> Diff:
    """Returns every file of a patch, but only the first `MAX_LINES` lines in all."""
    files, room = [], MAX_LINES
    for section in parse_patch(patch):
        lines = list(itertools.islice(_lines(section.text), max(room + 1, 0)))
        files.append(File(section.path, section.added, section.deleted, lines[: max(room, 0)]))
        room -= len(lines)
    return Diff(files, is_cut=room < 0)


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
