"""Makes a bare machine ready for the examiner. It may use only the standard library."""

from typing import TypedDict

MANIFEST = "shipment.json"
CORPUS = "corpus.parquet"


class Manifest(TypedDict):
    python: str
    corpus_url: str | None
    """None where the corpus came with the shipment, or is not needed."""
    installs: bool
    """False on the caller's own machine, where what is lacking is named and nothing is changed."""


class NotReady(Exception):
    """Ends the phase with a `Failure` of these fields."""

    def __init__(self, stage: str, reason: str, message: str) -> None:
        super().__init__(message)
        self.failure = {"stage": stage, "reason": reason, "message": message}
