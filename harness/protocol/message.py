"""The base of every document that master and examiner exchange."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

MAX_WHOLE = 1 << 53

Whole = Annotated[int, Field(ge=-MAX_WHOLE, le=MAX_WHOLE)]
"""A pod's integer. A float holds it exactly, so every column, chart and reader of JSON does."""
Text = Annotated[str, AfterValidator(lambda text: text.replace("\0", "\ufffd"))]
"""A pod's words. PostgreSQL can read no field of a JSON document that holds a NUL."""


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


class Ask(Message):
    """The base of every request in an exam."""

    id: str
    section: int = 0
    """Whose time it is answered in: an index into the exam's `budgets_s`."""
