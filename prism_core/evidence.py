"""The manifest of a frozen run."""

from typing import Literal

from prism_core.record import Record

MANIFEST = "manifest.json"


class EvidenceFile(Record):
    path: str
    size: int
    sha256: str


class Manifest(Record):
    format: Literal[1] = 1
    files: list[EvidenceFile]
