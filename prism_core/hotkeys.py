"""Hotkeys: 64 lower-case hex digits inside PRISM, SS58 addresses in wallets."""

import hashlib
import re

import base58

from prism_core.errors import Refusal

_HEX = re.compile(r"(?:0[xX])?([0-9a-fA-F]+)")
_SS58_LENGTH = 48
_SS58_NETWORK = bytes([42])


def parse_hotkey(text: str) -> str:
    """Converts hex, 0x-hex or SS58 to lower-case hex, so that a miner has only one identity."""
    text = text.strip()
    key = _from_hex(match[1]) if (match := _HEX.fullmatch(text)) else _from_ss58(text)
    if not any(key):
        raise _malformed("is the all-zero key, for which anyone can sign")
    return key.hex()


def to_ss58(hotkey: str) -> str:
    """Returns the address that a Bittensor wallet shows for this key."""
    body = _SS58_NETWORK + bytes.fromhex(hotkey)
    return base58.b58encode(body + _checksum(body)).decode()


def _from_hex(digits: str) -> bytes:
    if len(digits) != 64:
        raise _malformed(f"has {len(digits)} hex digits instead of 64")
    return bytes.fromhex(digits)


def _from_ss58(address: str) -> bytes:
    if len(address) != _SS58_LENGTH:
        raise _malformed(f"is neither 64 hex digits nor a {_SS58_LENGTH}-character SS58 address")
    try:
        decoded = base58.b58decode(address)
    except ValueError:
        raise _malformed("has a character that no SS58 address contains") from None
    body, checksum = decoded[:-2], decoded[-2:]
    if checksum != _checksum(body):
        raise _malformed("fails its SS58 checksum; look for a typo")
    if body[:-32] != _SS58_NETWORK:
        raise _malformed("is not a Bittensor address, which has SS58 prefix 42")
    return body[-32:]


def _checksum(body: bytes) -> bytes:
    return hashlib.blake2b(b"SS58PRE" + body).digest()[:2]


def _malformed(cause: str) -> Refusal:
    """Returns a refusal that omits the text, so a seed pasted by mistake never reaches a log."""
    return Refusal("invalid_request", f"the hotkey {cause}")
