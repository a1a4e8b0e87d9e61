"""The answer key. It stays on the master, and is all that grading needs beside the responses."""

from typing import Annotated, Literal

from pydantic import Field

from eval_packs.pack import Tier
from prism_core.record import Record


class Entry(Record):
    """Which request asks an item, and where its grade is reported."""

    id: str
    group: str
    task: str
    row: int
    metric: str
    cluster: str


class ChoiceEntry(Entry):
    kind: Literal["choice"] = "choice"
    order: list[int]
    """The source position of each pair in the request."""
    divisors: list[int]
    """In source order, as is `gold`."""
    gold: int


class WordEntry(Entry):
    kind: Literal["word"] = "word"
    word: str
    reference_id: str | None = None
    """The request for the gold continuation's log-probability, if one was made."""


class HeldoutEntry(Record):
    id: str
    utf8_bytes: int


class Key(Record):
    format: Literal[1] = 1
    tier: Tier
    pack_digest: str
    protocol: str
    entries: list[Annotated[ChoiceEntry | WordEntry, Field(discriminator="kind")]] = Field(
        repr=False
    )
    """Left out of the repr, which finds its way into logs."""
    heldout: list[HeldoutEntry] = Field(repr=False)
