"""The answer key. It stays on the master, and is all that grading needs beside the responses."""

from typing import Annotated, Literal

from pydantic import Field

from eval_packs.exam.battery import Battery
from eval_packs.pack.files import Tier
from prism_core.record import Record


class KeyEntry(Record):
    """Names the request that asks an item, and the metric that its grade counts towards."""

    id: str
    group: str
    task: str
    row: int
    metric: str
    cluster: str
    stratum: str = ""
    length: int | None = None


class ChoiceEntry(KeyEntry):
    kind: Literal["choice"] = "choice"
    order: list[int]
    """The source position of each pair in the request."""
    divisors: list[int]
    """What each choice's log-probability is divided by. These and `gold` are in source order."""
    gold: int


class WordEntry(KeyEntry):
    kind: Literal["word"] = "word"
    word: str
    reference_id: str | None = None
    """The request for the gold continuation's log-probability, if one was made."""


class LineEntry(KeyEntry):
    kind: Literal["line"] = "line"
    answers: list[str]


class TextEntry(KeyEntry):
    """A document that is graded in bits per byte, over all its tokens or only its key tokens."""

    kind: Literal["text"] = "text"
    utf8_bytes: int
    key_tokens: bool = False


AnyEntry = ChoiceEntry | WordEntry | LineEntry | TextEntry


class HeldoutEntry(Record):
    id: str
    utf8_bytes: int


class Key(Record):
    format: Literal[1] = 1
    tier: Tier
    pack_digest: str
    protocol: str
    battery: Battery
    entries: list[Annotated[AnyEntry, Field(discriminator="kind")]] = Field(repr=False)
    """Left out of the repr, which finds its way into logs."""
    heldout: list[HeldoutEntry] = Field(repr=False)
    trials: dict[str, str]
    """The id of the one request of each of G6, G7 and G8 that was asked."""
    curve_bytes: list[int]
    """The size of each text that G6's snapshots are scored on."""
    inert_mirrors: dict[str, str]
