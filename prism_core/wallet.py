"""Reads the hotkey file of a Bittensor wallet. No error message quotes the file."""

import json

import rbcl

from prism_core.errors import PrismError
from prism_core.hotkeys import to_ss58
from prism_core.sr25519 import Keypair

SR25519 = 1
ENCRYPTED = (b"$NACL", b"$ANSIBLE_VAULT", b"gAAAAA")


class _Expanded(Keypair):
    """A derived key has no seed: only a scalar, and 32 bytes to make nonces from."""

    def __init__(self, secret: bytes) -> None:
        self._scalar = rbcl.crypto_core_ristretto255_scalar_reduce(secret[:32] + bytes(32))
        self._nonce_seed = secret[32:]
        self._public = rbcl.crypto_scalarmult_ristretto255_base_allow_scalar_zero(self._scalar)
        self.hotkey = self._public.hex()


def is_encrypted(content: bytes) -> bool:
    return content.startswith(ENCRYPTED)


def read_hotkey(content: bytes) -> Keypair:
    """Returns the key in an unencrypted file, checked against the address in the same file."""
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise PrismError("it is not a wallet's key file, which is a JSON object")
    if fields.get("cryptoType", SR25519) != SR25519:
        raise PrismError("it is not an sr25519 key, and no other kind can sign a request")
    seed, private = (_bytes(fields.get(name)) for name in ("secretSeed", "privateKey"))
    keys = [Keypair(seed)] if len(seed) == 32 else []
    keys += [_Expanded(private)] if len(private) == 64 else []
    if not keys:
        raise PrismError("it holds neither a `secretSeed` nor a `privateKey`")
    for key in keys:
        if to_ss58(key.hotkey) == fields.get("ss58Address"):
            return key
    raise PrismError("its secret is not that of its `ss58Address`")


def _bytes(field: object) -> bytes:
    try:
        return bytes.fromhex(field.removeprefix("0x")) if isinstance(field, str) else b""
    except ValueError:
        return b""
