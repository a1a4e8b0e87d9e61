"""Prepares a bare machine, using only the standard library. Read `__main__.py` first.

Each failure here is an operator fault. Its stage and reason are one of `examiner` with `no_python`,
`host` with `no_disk` or `no_gpu`, `index` with `install_failed`, `jail` with `no_jail`, and
`dataset` with `download_failed`. The libraries' own dependencies are not pinned. Of the pod's
environment, only PATH, LD_LIBRARY_PATH and CUDA_VISIBLE_DEVICES are passed on.
"""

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
