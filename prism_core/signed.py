"""Signs the documents that an outsider replays: an epoch's record and a run's export.

Each kind has a signing context of its own, and none has the leaves'. So a signature on one kind
of document cannot pass for a signature on another, or for a leaf.
"""

import hashlib
import json

from prism_core.sr25519 import Keypair, verify

RECORD_CONTEXT, EXPORT_CONTEXT = b"prism-epoch-record-v1", b"prism-export-v1"


def canonical(document: object) -> bytes:
    """Returns a document as ASCII JSON with sorted keys and no spaces."""
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def digest_of(document: object) -> str:
    return hashlib.sha256(canonical(document)).hexdigest()


def sign_bytes(keypair: Keypair, data: bytes, context: bytes) -> bytes:
    return keypair.sign(hashlib.sha256(data).digest(), context=context)


def is_signed_by(public_key: str, data: bytes, signature: bytes, context: bytes) -> bool:
    return verify(public_key, hashlib.sha256(data).digest(), signature, context=context)
