"""Reads the hotkey file of a Bittensor wallet. No error message quotes the file."""

import json
import re

import rbcl

from prism_core.errors import PrismError
from prism_core.hotkeys import to_ss58
from prism_core.intake.text import decode_saved
from prism_core.sr25519 import Keypair

SR25519 = (None, 1, "1", "sr25519")
ENCRYPTED = (b"$NACL", b"$ANSIBLE_VAULT", b"gAAAAA")
_PHRASE = re.compile(r"[a-z]+(\s+[a-z]+){11,23}")


class OnlyAPhrase(PrismError):
    """The key must be derived from its secret phrase, which takes the SDK's list of words."""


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
    """Returns the key in an unencrypted file, checked against the file's address if it has one.

    The SDK prefers the phrase to the seed, and the seed to the private key. So where there is a
    phrase, another secret is used only if the address confirms it.
    """
    fields = _fields(decode_saved(content).strip())
    if fields.get("cryptoType") not in SR25519:
        raise PrismError("it is not an sr25519 key, and no other kind can sign a request")
    secrets = (_bytes(fields.get(name)) for name in ("secretSeed", "privateKey"))
    keys = [Keypair(s) if len(s) == 32 else _Expanded(s) for s in secrets if len(s) in (32, 64)]
    address, phrase = fields.get("ss58Address"), fields.get("secretPhrase")
    for key in keys:
        if to_ss58(key.hotkey) == address or not (address or phrase):
            return key
    if phrase:
        raise OnlyAPhrase("its key must be derived from its secret phrase")
    if keys:
        raise PrismError("its secret is not that of its `ss58Address`")
    if "encoded" in fields:
        raise PrismError("it is a polkadot.js export; import it with btcli first")
    raise PrismError("it holds no secret: no `secretPhrase`, `secretSeed` or `privateKey`")


def _fields(text: str) -> dict[str, object]:
    """Returns the fields of a JSON file, or the one field that an older, bare file amounts to."""
    if len(_bytes(text)) in (32, 64):
        return {"secretSeed": text}
    if _PHRASE.fullmatch(text):
        return {"secretPhrase": text}
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise PrismError("it is not a key file: a JSON object, a seed in hex, or a secret phrase")
    return fields


def _bytes(field: object) -> bytes:
    try:
        return bytes.fromhex(field.lower().removeprefix("0x")) if isinstance(field, str) else b""
    except ValueError:
        return b""
