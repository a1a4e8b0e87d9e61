"""The base of every record that is stored or served as JSON."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable, validated on construction, and strict about unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)
