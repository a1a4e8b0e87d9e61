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
        self._lines = _decode(patch).removesuffix("\n").split("\n")
        self.position = 0

    def __bool__(self) -> bool:
        return self.position < len(self._lines)

    @property
    def where(self) -> str:
        return f"automodel.patch, line {min(self.position + 1, len(self._lines))}"

    def peek(self, ahead: int = 0) -> str:
        """A line to come, without its ending. Past the last one, an empty line."""
        index = self.position + ahead
        return self._lines[index].rstrip("\r") if index < len(self._lines) else ""

    def advance(self) -> None:
        self.position += 1

    def section_since(self, start: int) -> str:
        """The lines passed since a `diff --git` line, as git wrote them.

        git ends that line with LF alone, so a CR there was added on saving, to every line.
        Otherwise a CR is part of the file being patched, and stays.
        """
        lines = self._lines[start : self.position]
        if lines[0].endswith("\r"):
            lines = [line.removesuffix("\r") for line in lines]
        return "\n".join(lines) + "\n"

    def malformed(self, problem: str) -> Refusal:
        """The API files a diff that cannot be parsed under `zip`."""
        if _COLOUR in self.peek():
            problem = "the line holds terminal colour codes"
        return Refusal("zip", f"{self.where}: {problem}. {REMAKE} and do not edit it by hand.")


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
