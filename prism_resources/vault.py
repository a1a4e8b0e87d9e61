"""Keeps miners' provider keys encrypted on disk for as long as a pod may need them.

A seal is a format byte, a random nonce, and the ChaCha20-Poly1305 ciphertext of the keys and
their expiry. The format and the submission's id are authenticated too, so a seal opens under no
other name. It protects a disk or a backup; whoever also has the key file reads everything.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from filelock import FileLock
from pydantic import TypeAdapter

from prism_core.errors import OperatorFault
from prism_core.intake.text import decode_saved
from prism_core.payer import Payer, reveal_payer
from prism_resources.clock import now_ms
from prism_resources.files import write_file

FORMAT = b"\x01"
KEY_BYTES, NONCE_BYTES = 32, 12
PAYER: TypeAdapter[Payer] = TypeAdapter(Payer)


class Vault:
    """Raises OperatorFault for a malformed key file, a failed write or a seal that won't open."""

    def __init__(self, folder: Path, *, key_file: Path, ttl_s: float) -> None:
        self._folder = folder
        self._cipher = ChaCha20Poly1305(_read_key(key_file))
        self._ttl_ms = round(1000 * ttl_s)

    def put(self, submission_id: str, payer: Payer) -> None:
        with self._changing():
            self._seal(submission_id, payer)

    def get(self, submission_id: str) -> Payer | None:
        """Returns a submission's payer, or None if there is no seal or the seal has expired."""
        path = self._path(submission_id)
        try:
            seal = path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise OperatorFault(f"cannot read {path}: {error.strerror}") from None
        if not seal.startswith(FORMAT):
            raise OperatorFault(f"{path} is in a format that this PRISM does not know")
        nonce, ciphertext = seal[1 : 1 + NONCE_BYTES], seal[1 + NONCE_BYTES :]
        try:
            plain = self._cipher.decrypt(nonce, ciphertext, FORMAT + submission_id.encode())
        except (InvalidTag, ValueError):
            raise OperatorFault(f"{path} is damaged, or was sealed with another key") from None
        entry = json.loads(plain)
        return PAYER.validate_python(entry["payer"]) if now_ms() < entry["expires_at_ms"] else None

    def renew(self, submission_id: str) -> None:
        """Restarts a seal's lifetime. A missing or expired seal is left as it is."""
        with self._changing():
            if (payer := self.get(submission_id)) is not None:
                self._seal(submission_id, payer)

    def delete(self, submission_id: str) -> None:
        with self._changing():
            self._path(submission_id).unlink(missing_ok=True)

    def ids(self) -> list[str]:
        """Returns the ids of the submissions that have a seal, expired or not."""
        return sorted(path.stem for path in self._folder.glob("*.seal"))

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """Locks the vault, so that a renewal cannot write back a seal that was just deleted."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self._folder / ".lock"):
                yield
        except OSError as error:
            raise OperatorFault(f"cannot write to {self._folder}: {error.strerror}") from None

    def _seal(self, submission_id: str, payer: Payer) -> None:
        plain = json.dumps({"payer": reveal_payer(payer), "expires_at_ms": now_ms() + self._ttl_ms})
        nonce = os.urandom(NONCE_BYTES)
        ciphertext = self._cipher.encrypt(nonce, plain.encode(), FORMAT + submission_id.encode())
        write_file(self._path(submission_id), FORMAT + nonce + ciphertext, mode=0o600)

    def _path(self, submission_id: str) -> Path:
        if not re.fullmatch(r"[\w-]+", submission_id):
            raise ValueError(f"{submission_id!r} is no submission id")
        return self._folder / f"{submission_id}.seal"


def _read_key(path: Path) -> bytes:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise OperatorFault(f"cannot read the vault's key {path}: {error.strerror}") from None
    text = decode_saved(raw).strip()
    if re.fullmatch("[0-9a-fA-F]{64}", text):
        return bytes.fromhex(text)
    if len(raw) != KEY_BYTES:
        raise OperatorFault(f"the vault's key {path} must be 32 raw bytes or 64 hex digits")
    return raw
