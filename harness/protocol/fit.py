"""Long contexts, which the examiner brings to a length in the miner's own tokens.

The fitted text goes in front of each of a request's contexts. `tokens` counts the whole prompt.
"""

from typing import Annotated, Literal

from pydantic import Field

from harness.protocol.message import Message


class Haystack(Message):
    """`head`, then evidence scattered through as much filler as fits. Evidence is never cut."""

    kind: Literal["haystack"] = "haystack"
    tokens: int
    head: str
    evidence: list[tuple[float, str]]
    """Each piece with its depth, 0 to 1. Pieces keep this order, so depths must not fall."""
    filler: str
    """Names one of the exam's `fillers`. Its pieces are taken in turn, round and round."""
    first: int
    """The piece of filler to start from."""
    separator: str
    """Goes between any two pieces."""


class Excerpt(Message):
    """`head`, then `body`, less as much of its middle as must go. It is never padded."""

    kind: Literal["excerpt"] = "excerpt"
    tokens: int
    head: str
    body: str


Fit = Annotated[Haystack | Excerpt, Field(discriminator="kind")]
