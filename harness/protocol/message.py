"""The base of every document that master and examiner exchange."""

import itertools
import re
from pathlib import Path
from typing import Annotated, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

MAX_WHOLE = 1 << 53
MAX_TEXT_CHARS = 4096
MAX_MARKS = 2_000_000
"""Strings, commas and opening brackets in a pod's document. Each costs far more than its bytes."""
_MARK = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{,]', re.DOTALL)

T = TypeVar("T")
Rows = Annotated[list[T], Field(fail_fast=True)]
"""A pod's list. An error kept for every bad row would fill the master's memory."""

Whole = Annotated[int, Field(ge=-MAX_WHOLE, le=MAX_WHOLE)]
"""A pod's integer. A float holds it exactly, so every column, chart and reader of JSON does."""
Text = Annotated[str, AfterValidator(lambda text: text[:MAX_TEXT_CHARS].replace("\0", "\ufffd"))]
"""A pod's words, cut short. PostgreSQL can read no field of a document that holds a NUL."""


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
    """A file that the pod's owner could have written. One past MAX_MARKS is never parsed."""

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
    """Whose time it is answered in: an index into the exam's `budgets_s`."""
