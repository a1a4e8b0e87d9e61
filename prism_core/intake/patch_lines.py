"""A patch as numbered lines of text, whatever an editor did to it on the way."""

import re

from prism_core.errors import Refusal
from prism_core.intake.limits import MAX_PATCH_BYTES
from prism_core.intake.text import utf16_codec

REMAKE = "Make the patch with `git diff --no-color --output=automodel.patch`"
_COLOUR = "\x1b["


class PatchLines:
    """A cursor over the lines, which knows its place so that a refusal can name it."""

    def __init__(self, patch: bytes) -> None:
        self._text = _decode(patch).removesuffix("\n") + "\n"
        self.position = 0
        """Where the current line starts, in characters. It only moves forward."""
        self._counted_to, self._number = 0, 1

    def __bool__(self) -> bool:
        return self.position < len(self._text)

    @property
    def where(self) -> str:
        """Past the last line, it still names that one."""
        here = min(self.position, len(self._text) - 1)
        self._number += self._text.count("\n", self._counted_to, here)
        self._counted_to = here
        return f"automodel.patch, line {self._number}"

    def peek(self) -> str:
        """The current line, without its ending. Past the last one, an empty line."""
        return self._text[self.position : self._next_line()].rstrip("\r\n")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """From the start of the current line. The pattern sees line endings, and later lines."""
        return pattern.match(self._text, self.position)

    def advance(self) -> None:
        self.position = self._next_line()

    def advance_to(self, pattern: re.Pattern[str]) -> None:
        """To the next line that it matches, or past the last. A loop would take seconds."""
        found = pattern.search(self._text, self.position)
        self.position = found.start() if found else len(self._text)

    def section_since(self, start: int) -> str:
        """The lines passed since a `diff --git` line, as git wrote them.

        git ends that line with LF alone, so a CR there was added on saving, to every line.
        Otherwise a CR is part of the file being patched, and stays.
        """
        text = self._text[start : self.position]
        return text.replace("\r\n", "\n") if text.partition("\n")[0].endswith("\r") else text

    def malformed(self, problem: str) -> Refusal:
        """The API files a diff that cannot be parsed under `zip`."""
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
