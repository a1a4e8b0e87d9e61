"""Parses a git patch into file sections, and counts the lines that each one changes.

git is lenient: it skips lines that it cannot place, and applies diffs that have no git header.
Either would let the code that runs differ from the code that was reviewed. So hunks are counted
line by line, whatever looks like a diff outside a section is refused, and git is handed only the
text of the sections.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from pydantic import ConfigDict, Field

from prism_core.errors import Refusal
from prism_core.intake import patch_header
from prism_core.intake.limits import MAX_FILE_SECTIONS
from prism_core.intake.text import excerpt
from prism_core.record import Record

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@", re.ASCII)
_HUNK_LINE = re.compile(r"(?:([ +-]).*|\r*)\n(?:\\ .*\n)?")
"""Matches a line's sign, and any `No newline at end of file` note under it."""
_BINARY = re.compile(r"(?:GIT binary patch|(?:Binary files|Files) .* differ)\r*\n")
_FOREIGN_DIFF = re.compile(r"--- .*\n\+\+\+ |@@ -|diff --cc |diff --combined ")
_NOT_PROSE = re.compile(
    f"^(?:{patch_header.SECTION_START}|{_BINARY.pattern}|{_FOREIGN_DIFF.pattern})", re.MULTILINE
)
_NOT_BLANK = re.compile(r"^[^\S\n]*\S", re.MULTILINE)
_MAIL_SIGNATURE = "--"
_LINES_USED = {" ": (1, 1), None: (1, 1), "-": (1, 0), "+": (0, 1)}
"""Old and new lines that a hunk line stands for. Editors strip blank context to nothing."""

FileClass = Literal["arch", "trainer", "data", "other"]

_CLASS_BY_FOLDER: dict[str, FileClass] = {
    "_transformers": "arch",
    "components/models": "arch",
    "components/attention": "arch",
    "components/moe": "arch",
    "components/_peft": "arch",
    "recipes": "trainer",
    "cli": "trainer",
    "components/training": "trainer",
    "components/optim": "trainer",
    "components/loss": "trainer",
    "components/checkpoint": "trainer",
    "components/datasets": "data",
}


@dataclass(frozen=True, kw_only=True)
class Section:
    """What a patch does to one file."""

    change: patch_header.Change
    path: str
    source: str
    """The file that is read: `path` itself, unless this is a rename or a copy."""
    added: int
    deleted: int
    text: str = field(repr=False)
    """The section as git should see it, free of anything added on saving."""


def parse_patch(patch: bytes) -> tuple[Section, ...]:
    """Returns the sections in order, skipping mail headers and commit messages around them.

    Refuses a malformed diff or an escaping path as `zip`, and forbidden content as `patch`.
    """
    lines = patch_header.PatchLines(patch)
    sections: list[Section] = []
    while lines:
        if not lines.peek().startswith(patch_header.SECTION_START):
            _skip_prose(lines)
        elif len(sections) < MAX_FILE_SECTIONS:
            sections.append(_read_section(lines))
        else:
            raise Refusal(
                "patch",
                f"automodel.patch has more than {MAX_FILE_SECTIONS} file sections. "
                "Leave out vendored and generated files.",
            )
    if not sections:
        cause = "has no `diff --git` header" if patch.strip() else "is empty"
        raise Refusal(
            "zip",
            f"automodel.patch {cause}. {patch_header.REMAKE}, after `git add -N` on any new file.",
        )
    return tuple(sections)


def _read_section(lines: patch_header.PatchLines) -> Section:
    start = lines.position
    header = patch_header.read_header(lines)
    _refuse_binary(lines)
    signs: list[str | None] = []
    if lines.peek().startswith("--- "):
        patch_header.read_file_markers(lines, header)
        signs += _read_hunk(lines)
        while lines.peek().startswith("@@ "):
            signs += _read_hunk(lines)
    elif header.change == "modify" and not header.changes_mode:
        raise lines.malformed(f"the section for {header.path} has no `---` line and no change")
    text = lines.section_since(start)
    _refuse_overflow(lines)
    return Section(
        change=header.change,
        path=header.path,
        source=header.source,
        added=signs.count("+"),
        deleted=signs.count("-"),
        text=text,
    )


def _read_hunk(lines: patch_header.PatchLines) -> list[str | None]:
    """Read as many lines as the `@@` line announces, and return the sign of each."""
    hunk = _HUNK.match(lines.peek())
    if hunk is None:
        raise lines.malformed(f"expected a hunk's `@@` line, not {excerpt(lines.peek())}")
    old_start, old_left, new_left = map(int, hunk.groups(default="1"))
    if old_start and not old_left:
        raise lines.malformed("the hunk has no context (`-U0`), so git would misplace its lines")
    lines.advance()
    signs: list[str | None] = []
    while old_left or new_left:
        if (line := lines.match(_HUNK_LINE)) is None:
            raise lines.malformed("the hunk has fewer lines than its `@@` line announces")
        old_used, new_used = _LINES_USED[sign := line[1]]
        old_left, new_left = old_left - old_used, new_left - new_used
        if old_left < 0 or new_left < 0:
            raise lines.malformed("the hunk has more lines than its `@@` line announces")
        signs.append(sign)
        lines.position = line.end()
    return signs


def _refuse_overflow(lines: patch_header.PatchLines) -> None:
    """Refuses lines past the end of a hunk, which git would silently drop."""
    lines.advance_to(_NOT_BLANK)
    line = lines.peek()
    if lines.match(_FOREIGN_DIFF) or line.rstrip() == _MAIL_SIGNATURE:
        return
    if line.startswith(("+", "-", " ", "rename ")):
        raise lines.malformed(f"{excerpt(line)} lies past the announced end of the section above")


def _skip_prose(lines: patch_header.PatchLines) -> None:
    """Advances to the next section, or to the end of the patch."""
    lines.advance_to(_NOT_PROSE)
    _refuse_binary(lines)
    if lines.match(_FOREIGN_DIFF):
        raise lines.malformed(f"{excerpt(lines.peek())} starts a diff with no `diff --git` header")


def _refuse_binary(lines: patch_header.PatchLines) -> None:
    if lines.match(_BINARY):
        raise Refusal(
            "patch",
            f"{lines.where}: {excerpt(lines.peek())} marks a binary file. "
            "A patch may hold only text; leave the file out.",
        )


class FileStat(Record):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    path: str
    added: int
    deleted: int
    file_class: FileClass = Field(validation_alias="class", serialization_alias="class")


class DiffStat(Record):
    """What a patch touches, in the shape that `/v1/submissions/{id}/diff` serves."""

    files: tuple[FileStat, ...]
    """One for each section, in the patch's order. A rename is listed under its new path."""
    total_added: int
    total_deleted: int

    @classmethod
    def of(cls, sections: Sequence[Section]) -> Self:
        files = tuple(
            FileStat(path=s.path, added=s.added, deleted=s.deleted, file_class=file_class(s.path))
            for s in sections
        )
        return cls(
            files=files,
            total_added=sum(section.added for section in sections),
            total_deleted=sum(section.deleted for section in sections),
        )


def diffstat(patch: bytes) -> DiffStat:
    """Counts the lines added and deleted in each file. Refuses what `parse_patch` refuses."""
    return DiffStat.of(parse_patch(patch))


def file_class(path: str) -> FileClass:
    """Returns the part of AutoModel that a path belongs to."""
    for folder, name in _CLASS_BY_FOLDER.items():
        if path.startswith(f"nemo_automodel/{folder}/"):
            return name
    return "other"
