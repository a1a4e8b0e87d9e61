"""Miners' provider keys, encrypted on disk for as long as a pod may need them."""

from pathlib import Path

from prism_core.payer import Payer


class Vault:
    def __init__(self, folder: Path, *, key_file: Path, ttl_s: float) -> None:
        self._folder = folder

    def put(self, submission_id: str, payer: Payer) -> None: ...

    def get(self, submission_id: str) -> Payer | None:
        """None if there is none, or it has expired."""

    def renew(self, submission_id: str) -> None:
        """Does nothing if there is none."""

    def delete(self, submission_id: str) -> None: ...

    def ids(self) -> list[str]:
        """Expired ones too."""
        return []
