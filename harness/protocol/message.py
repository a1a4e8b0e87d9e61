"""The base of every document that master and examiner exchange."""

import itertools
import re
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

MAX_WHOLE = 1 << 53
MAX_TEXT_CHARS = 4096
MAX_MARKS = 2_000_000
"""The most strings, commas and opening brackets in a pod's document: each is costly to parse."""
_MARK = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{,]', re.DOTALL)

T = TypeVar("T")
Rows = Annotated[list[T], Field(fail_fast=True)]
"""A list from a pod. Only its first bad row is reported, or errors could fill the memory."""

Whole = Annotated[int, Field(ge=-MAX_WHOLE, le=MAX_WHOLE)]
"""An integer from a pod, small enough that a float, and so any reader of JSON, is exact."""
Text = Annotated[str, AfterValidator(lambda text: text[:MAX_TEXT_CHARS].replace("\0", "\ufffd"))]
"""Text from a pod, cut short and without NULs, which PostgreSQL cannot read in a document."""


def optional() -> Any:
    """Declares a field that is left out of the JSON while it is None.

    A stored document that lacks the field is then written back with the bytes that it had.
    """
    return Field(default=None, exclude_if=lambda value: value is None)


class Message(BaseModel):
    """Plain JSON with no unknown field and no NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())

    def write(self, path: Path) -> None:
        """Write by rename, so the other side never sees half a document."""
        partial = path.with_name(f".{path.name}.partial")
        partial.write_text(self.model_dump_json(), encoding="utf-8")
        partial.replace(path)


class PodDocument(Message):
    """A file that the pod's owner could have written. It is not parsed if it exceeds MAX_MARKS."""

    @classmethod
    def read(cls, path: Path) -> Self:
        data = path.read_bytes()
        if len(data) > MAX_MARKS and any(itertools.islice(_MARK.finditer(data), MAX_MARKS, None)):
            cause = {"error": f"it holds over {MAX_MARKS:,} strings, commas and brackets"}
            raise ValidationError.from_exception_data(
                cls.__name__, [{"type": "json_invalid", "input": path.name, "ctx": cause}]
            )
        return cls.model_validate_json(data)


class Ask(Message):
    """The base of every request in an exam."""

    id: str
    section: int = 0
    """The section whose time it is answered in, as an index into the exam's `budgets_s`."""
