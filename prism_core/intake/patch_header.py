"""Reads a patch line by line, and parses the header that says which file a section changes.

git takes names from up to three places in a header. All of them must agree here, so that the path
we check is the path git writes.
"""

import re
from dataclasses import dataclass
from typing import Literal

from prism_core.archive_members import escapes
from prism_core.errors import Refusal
from prism_core.intake.limits import MAX_PATCH_BYTES, MAX_PATH_BYTES
from prism_core.intake.paths import check_path
from prism_core.intake.text import excerpt, utf16_codec

REMAKE = "Make the patch with `git diff --no-color --output=automodel.patch`"
_COLOUR = "\x1b["

SECTION_START = "diff --git "
Change = Literal["add", "modify", "delete", "rename", "copy"]

_FIELD = re.compile(
    r"((?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)"
    r"|(?:dis)?similarity index|index) (.*)"
)
_CHANGES: dict[frozenset[str], Change] = {
    frozenset(): "modify",
    frozenset({"new file mode"}): "add",
    frozenset({"deleted file mode"}): "delete",
    frozenset({"rename from", "rename to"}): "rename",
    frozenset({"copy from", "copy to"}): "copy",
}
_CHANGE_FIELDS = frozenset[str]().union(*_CHANGES)
_FILE_MODES = ("100644", "100664", "100755")
_OTHER_MODES = {"120000": "a symlink", "160000": "a submodule (gitlink)"}
_QUOTED = re.compile(r'"((?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*)"')
_MAX_NAMES_CHARS = 10 * MAX_PATH_BYTES  # two names, each byte written as an octal escape


class PatchLines:
    """A cursor over a patch's lines. It tracks the line number, for a refusal to name."""

    def __init__(self, patch: bytes) -> None:
        self._text = _decode(patch).removesuffix("\n") + "\n"
        self.position = 0
        """Where the current line starts, in characters. It only moves forward."""
        self._counted_to, self._number = 0, 1

    def __bool__(self) -> bool:
        return self.position < len(self._text)

    @property
    def where(self) -> str:
        """The current line's place, for a message. Past the end, it names the last line."""
        here = min(self.position, len(self._text) - 1)
        self._number += self._text.count("\n", self._counted_to, here)
        self._counted_to = here
        return f"automodel.patch, line {self._number}"

    def peek(self) -> str:
        """Returns the current line without its ending, or an empty line past the end."""
        return self._text[self.position : self._next_line()].rstrip("\r\n")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Matches from the start of the current line. The pattern sees endings and later lines."""
        return pattern.match(self._text, self.position)

    def advance(self) -> None:
        self.position = self._next_line()

    def advance_to(self, pattern: re.Pattern[str]) -> None:
        """Moves to the next match, or the end, in one search. A loop would take seconds."""
        found = pattern.search(self._text, self.position)
        self.position = found.start() if found else len(self._text)

    def section_since(self, start: int) -> str:
        """Returns the lines passed since a `diff --git` line, as git wrote them.

        git ends that line with LF alone, so a CR there was added on saving, to every line.
        Otherwise a CR is part of the file being patched, and stays.
        """
        text = self._text[start : self.position]
        return text.replace("\r\n", "\n") if text.partition("\n")[0].endswith("\r") else text

    def malformed(self, problem: str) -> Refusal:
        """Returns the refusal for a diff that cannot be parsed. Its API code is `zip`."""
        if _COLOUR in self.peek():
            problem = "the line holds terminal colour codes"
        return Refusal("zip", f"{self.where}: {problem}. {REMAKE} and do not edit it by hand.")

    def _next_line(self) -> int:
        return self._text.find("\n", self.position) + 1 or len(self._text)


def _decode(patch: bytes) -> str:
    if len(patch) > MAX_PATCH_BYTES:
        raise Refusal(
            "patch",
            f"automodel.patch is {len(patch):,} bytes; the limit is {MAX_PATCH_BYTES:,}. "
            "Leave out data and generated files.",
        )
    if utf16_codec(patch):
        raise Refusal(
            "patch",
            "automodel.patch is saved as UTF-16, which is what `>` writes in Windows PowerShell; "
            f"it must be UTF-8. {REMAKE}.",
        )
    text = patch.decode("utf-8-sig", errors="surrogateescape")
    if stray := re.search("[\0\udc80-\udcff]", text):
        number = text.count("\n", 0, stray.start()) + 1
        cause = "a NUL byte" if stray[0] == "\0" else "a byte that is not UTF-8"
        raise Refusal(
            "patch",
            f"automodel.patch, line {number} holds {cause}. "
            "Save your sources as UTF-8 and leave binary files out.",
        )
    return text if "\n" in text else text.replace("\r", "\n")


@dataclass(frozen=True, kw_only=True)
class Header:
    change: Change
    path: str
    source: str
    """The file that is read: `path` itself, unless this is a rename or a copy."""
    changes_mode: bool


def read_header(lines: PatchLines) -> Header:
    """Read a `diff --git` line and the fields under it."""
    where, names = lines.where, lines.peek().removeprefix(SECTION_START)
    if len(names) > _MAX_NAMES_CHARS:
        raise Refusal("patch", f"{where}: a path is over {MAX_PATH_BYTES} bytes. Shorten it.")
    if names != names.rstrip():
        raise lines.malformed("the line ends in spaces, as if the patch was copied from a terminal")
    lines.advance()
    fields = _read_fields(lines)
    change = _CHANGES.get(_CHANGE_FIELDS.intersection(fields))
    if change is None:
        raise lines.malformed("the header above is incomplete or contradicts itself")

    readings = _readings(names)
    if change in ("rename", "copy"):
        moved = _unquote(fields[f"{change} from"]), _unquote(fields[f"{change} to"])
        readings = [reading for reading in readings if reading == moved]
    else:
        readings = [(old, new) for old, new in readings if old == new]
    if not readings:
        unsafe = any(escapes(name.strip('"')) for name in names.split())
        problem = "leaves the tree" if unsafe else "does not name the file as `a/path b/path`"
        raise Refusal(
            "zip",
            f"{where}: {excerpt(names)} {problem}. "
            f"{REMAKE}, inside the checkout and without `--no-prefix` or `--no-index`.",
        )
    source, path = readings[0]
    check_path(source, where=where)
    check_path(path, where=where)
    return Header(change=change, path=path, source=source, changes_mode="new mode" in fields)


def read_file_markers(lines: PatchLines, header: Header) -> None:
    """Read the `---` and `+++` lines, which must repeat what the header said."""
    old = None if header.change == "add" else header.source
    new = None if header.change == "delete" else header.path
    for marker, path in (("--- ", old), ("+++ ", new)):
        line = lines.peek()
        name = line.removeprefix(marker).partition("\t")[0]
        agrees = name == "/dev/null" if path is None else _split_prefix(name)[1] == path
        if not (line.startswith(marker) and agrees):
            raise lines.malformed(
                f"{excerpt(line)} differs from its `diff --git` header, "
                f"which calls for a `{marker.strip()}` line naming {path or '/dev/null'}"
            )
        lines.advance()


def _read_fields(lines: PatchLines) -> dict[str, str]:
    fields: dict[str, str] = {}
    while field := _FIELD.fullmatch(lines.peek()):
        key, value = field.groups()
        if key in fields:
            raise lines.malformed(f"the header repeats `{key}`")
        if key.endswith("mode"):
            _check_mode(value, lines.where)
        elif key == "index" and " " in value:
            _check_mode(value.partition(" ")[2], lines.where)
        fields[key] = value
        lines.advance()
    return fields


def _check_mode(mode: str, where: str) -> None:
    if mode.strip() not in _FILE_MODES:
        kind = _OTHER_MODES.get(mode.strip(), "not a regular file")
        raise Refusal(
            "patch",
            f"{where}: mode {excerpt(mode)} is {kind}. "
            "A patch may touch only regular files; add the content itself.",
        )


def _readings(names: str) -> list[tuple[str, str]]:
    """Returns every way to read `a/old b/new`, since git leaves names with spaces unquoted."""
    readings = []
    for space in re.finditer(" ", names):
        old_prefix, old = _split_prefix(names[: space.start()])
        new_prefix, new = _split_prefix(names[space.end() :])
        # Equal prefixes are a real folder, from `--no-prefix`, that git would silently drop.
        if old and new and old_prefix != new_prefix:
            readings.append((old, new))
    return readings


def _split_prefix(name: str) -> tuple[str, str]:
    """Splits `a/path` in two, or returns empty strings. git has other prefixes than a and b."""
    prefixed = re.fullmatch(r"([\w-]+)/(.+)", _unquote(name), re.DOTALL)
    return (prefixed[1], prefixed[2]) if prefixed else ("", "")


def _unquote(name: str) -> str:
    """Undo git's C-style quoting. Bytes that are not UTF-8 survive for `check_path` to refuse."""
    quoted = _QUOTED.fullmatch(name)
    if quoted is None:
        return "" if name.startswith('"') else name  # git would read up to the closing quote
    raw = quoted[1].encode().decode("unicode_escape").encode("latin-1")
    return raw.decode(errors="surrogateescape")
