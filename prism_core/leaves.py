"""A leaf: one hotkey's outcome for one epoch, signed, in the SCALE bytes the gateway checks."""

import hashlib
import struct
from dataclasses import dataclass
from typing import Any

from prism_core.outcome import Outcome, Score
from prism_core.sr25519 import Keypair, verify

CHALLENGE_ID = "prism"
SIGNING_CONTEXT = b"base-sr25519-v1"
_DOMAIN = b"base-rawweight-v1"


@dataclass(frozen=True)
class Leaf:
    hotkey: str
    epoch: int
    outcome: Outcome
    signature: bytes

    @property
    def payload(self) -> bytes:
        """What the leaf says, without the signature."""
        return _payload(self.hotkey, self.epoch, self.outcome)

    @property
    def digest(self) -> str:
        """The leaf's identity at the gateway. Compare digests, since signatures are random."""
        return hashlib.sha256(self.payload).hexdigest()

    def encode(self) -> bytes:
        """The bytes that enter the epoch's Merkle tree."""
        return self.payload + self.signature

    def gateway_body(self) -> dict[str, Any]:
        """The JSON body of `POST /v1/weights/raw`."""
        return {
            "challenge_id": CHALLENGE_ID,
            "miner_hotkey": self.hotkey,
            "epoch": self.epoch,
            "score_or_absence": (
                {"score": {"value": self.outcome.value}}
                if isinstance(self.outcome, Score)
                else {"no_score": {"reason": int(self.outcome.reason)}}
            ),
            "challenge_sig": self.signature.hex(),
        }


def sign_leaf(keypair: Keypair, hotkey: str, epoch: int, outcome: Outcome) -> Leaf:
    message = _signing_message(_payload(hotkey, epoch, outcome))
    return Leaf(hotkey, epoch, outcome, keypair.sign(message, context=SIGNING_CONTEXT))


def verify_leaf(public_key: str, leaf: Leaf) -> bool:
    """Returns whether the challenge's key, given in hex, signed this leaf."""
    message = _signing_message(leaf.payload)
    return verify(public_key, message, leaf.signature, context=SIGNING_CONTEXT)


def _payload(hotkey: str, epoch: int, outcome: Outcome) -> bytes:
    key = bytes.fromhex(hotkey)
    if len(key) != 32:
        raise ValueError(f"a hotkey has 32 bytes, not {len(key)}")
    if not 0 <= epoch < 2**64:
        raise ValueError(f"an epoch must fit an unsigned 64-bit integer, not {epoch}")
    head = _with_length(CHALLENGE_ID.encode()) + key + struct.pack("<Q", epoch)
    if isinstance(outcome, Score):
        return head + struct.pack("<BQ", 0, outcome.value)
    return head + struct.pack("<BB", 1, outcome.reason)


def _signing_message(payload: bytes) -> bytes:
    return _with_length(_DOMAIN) + _with_length(payload)


def _with_length(data: bytes) -> bytes:
    """Prefixes SCALE's one-byte length, which allows 63 bytes. A payload has at most 55."""
    return bytes([len(data) << 2]) + data
