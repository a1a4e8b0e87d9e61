"""Prepares a bare machine, using only the standard library. Read `__main__.py` first."""

from typing import TypedDict

MANIFEST = "shipment.json"
CORPUS = "corpus.parquet"


class ShipmentManifest(TypedDict):
    python: str
    corpus_url: str | None
    """Where to download the corpus, or None if it was shipped or is not needed."""
    installs: bool
    """False on the caller's own machine, where what is lacking is named and nothing is changed."""


class NotReady(Exception):
    """Ends the phase with a `Failure` of these fields."""

    def __init__(self, stage: str, reason: str, message: str) -> None:
        super().__init__(message)
        self.failure = {"stage": stage, "reason": reason, "message": message}
