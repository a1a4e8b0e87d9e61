"""Schnorr signatures over Ristretto255, byte-compatible with the schnorrkel crate.

The wallet libraries fix the signing context to `substrate` and the gateway wants another, so the
scheme is assembled here from libsodium's group operations and a Merlin transcript.
"""

import hashlib
import re
import secrets
import sys
from pathlib import Path
from typing import Self

import rbcl
from merlin_transcripts import MerlinTranscript

from prism_core.errors import PrismError
from prism_core.intake.text import decode_saved

# On import rbcl writes its library to a temporary file, loads it, and would leave 3 MB behind.
Path(sys.modules["rbcl._sodium"].lib_path).unlink(missing_ok=True)

_ORDER = 2**252 + 27742317777372353535851937790883648493
_MARKER = 1 << 255  # set in `s`, it tells a schnorrkel signature from an Ed25519 one
_KEY_HEX = re.compile(r"(?:0[xX])?([0-9a-fA-F]{64})")


class Keypair:
    """A signing key, expanded from its 32-byte mini-secret as Substrate wallets expand it."""

    def __init__(self, mini_secret: bytes) -> None:
        if len(mini_secret) != 32:
            raise PrismError(f"a secret key has 32 bytes, not {len(mini_secret)}")
        expanded = hashlib.sha512(mini_secret).digest()
        clamped = _to_int(expanded[:32]) % 2**254 + 2**254
        self._scalar = _to_bytes(clamped >> 3)
        self._nonce_seed = expanded[32:]
        self._public = _times_base(self._scalar)
        self.mini_secret = mini_secret
        self.hotkey = self._public.hex()

    @classmethod
    def generate(cls) -> Self:
        return cls(secrets.token_bytes(32))

    @classmethod
    def from_key_file(cls, content: bytes) -> Self:
        """Reads a secret that is given as exactly 32 raw bytes, or in hex."""
        if len(content) == 32:
            return cls(content)
        if match := _KEY_HEX.fullmatch(decode_saved(content).strip()):
            return cls(bytes.fromhex(match[1]))
        raise PrismError("a key file must hold 32 raw bytes or 64 hex digits")

    def sign(self, message: bytes, *, context: bytes) -> bytes:
        """Returns a 64-byte signature. Signing the same message twice gives different bytes."""
        # A repeated nonce gives the key away, so it does not rest on the random source alone.
        entropy = self._nonce_seed + secrets.token_bytes(32)
        digest = hashlib.sha512(entropy + hashlib.sha512(context).digest() + message).digest()
        nonce = rbcl.crypto_core_ristretto255_scalar_reduce(digest)
        commitment = _times_base(nonce)
        challenge = _challenge(context, message, self._public, commitment)
        # libsodium's scalar arithmetic takes constant time; Python's integers do not.
        product = rbcl.crypto_core_ristretto255_scalar_mul(challenge, self._scalar)
        response = rbcl.crypto_core_ristretto255_scalar_add(product, nonce)
        return commitment + _to_bytes(_to_int(response) | _MARKER)

    def __repr__(self) -> str:
        return f"Keypair(hotkey={self.hotkey!r})"


def verify(hotkey: str, message: bytes, signature: bytes, *, context: bytes) -> bool:
    """Returns whether the key signed this message under this context. Malformed input is False."""
    try:
        public = bytes.fromhex(hotkey)
    except ValueError:
        return False
    if not _is_public_key(public) or len(signature) != 64:
        return False
    commitment, response = signature[:32], _to_int(signature[32:]) - _MARKER
    if not 0 <= response < _ORDER:
        return False
    challenge = _challenge(context, message, public, commitment)
    recovered: bytes = rbcl.crypto_core_ristretto255_sub(
        _times_base(_to_bytes(response)),
        rbcl.crypto_scalarmult_ristretto255_allow_scalar_zero(challenge, public),
    )
    return recovered == commitment


def _is_public_key(point: bytes) -> bool:
    """Accepts a canonical group element other than the identity, for which anyone can sign.

    libsodium ignores the top bit, which would give every key a second spelling, the identity too.
    """
    return (
        len(point) == 32
        and 0 < _to_int(point) < 2**255
        and rbcl.crypto_core_ristretto255_is_valid_point(point)
    )


def _challenge(context: bytes, message: bytes, public: bytes, commitment: bytes) -> bytes:
    transcript = MerlinTranscript(b"SigningContext")
    transcript.append_message(b"", context)
    transcript.append_message(b"sign-bytes", message)
    transcript.append_message(b"proto-name", b"Schnorr-sig")
    transcript.append_message(b"sign:pk", public)
    transcript.append_message(b"sign:R", commitment)
    return _to_bytes(_to_int(transcript.challenge_bytes(b"sign:c", 64)) % _ORDER)


def _times_base(scalar: bytes) -> bytes:
    return bytes(rbcl.crypto_scalarmult_ristretto255_base_allow_scalar_zero(scalar))


def _to_int(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _to_bytes(scalar: int) -> bytes:
    return scalar.to_bytes(32, "little")
