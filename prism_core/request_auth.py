"""Signed HTTP requests in the Bittensor SDK's `btauth/1` format.

A signature covers the method, the path with its query, the body, the nonce, the sender and the
receiver, and no other header. Nothing is remembered here: to stop a replay, the caller records
each (hotkey, nonce) it has accepted.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass

from prism_core.errors import Refusal
from prism_core.hotkeys import parse_hotkey, to_ss58
from prism_core.sr25519 import Keypair, verify

GATEWAY_PREFIX = "/challenge/prism"
"""The gateway strips this from a path after the miner has signed it."""
MAX_AHEAD_S = 2

_HEADER_PREFIX = "X-Bittensor-"
_REQUIRED = ("Version", "Hotkey", "Nonce", "Signature")
_OPTIONAL = ("Receiver", "Crypto")
_VERSION = "1"
_SCHEME = "sr25519"
_CONTEXT = b"substrate"
_NONCE = re.compile(r"[0-9]{1,19}")
_SIGNATURE = re.compile(r"(?:0x)?([0-9a-fA-F]{128})")


@dataclass(frozen=True)
class SignedRequest:
    hotkey: str
    nonce: int
    """The sender's clock, in nanoseconds since 1970. It fits a signed 64-bit column."""


def sign_request(
    keypair: Keypair, method: str, path: str, body: bytes, *, receiver: str | None, now_ns: int
) -> dict[str, str]:
    """Returns the headers that sign a request. With no receiver, any deployment accepts them."""
    fields = {"Version": _VERSION, "Hotkey": to_ss58(keypair.hotkey), "Nonce": str(now_ns)}
    if receiver is not None:
        fields["Receiver"] = to_ss58(receiver)
    message = _signed_text(fields, method, path, hashlib.sha256(body).hexdigest())
    fields["Signature"] = "0x" + keypair.sign(message, context=_CONTEXT).hex()
    return {_HEADER_PREFIX + name: value for name, value in fields.items()}


def is_signed(headers: Mapping[str, str]) -> bool:
    """Returns whether any signature header is present. A partial set is not unsigned."""
    return bool(_fields(headers))


def verify_request(
    headers: Mapping[str, str],
    method: str,
    path: str,
    body: bytes,
    *,
    receiver: str,
    now_ns: int,
    max_age_s: float,
) -> SignedRequest:
    """Returns who signed the request, or raises a 401 `Refusal`. `path` includes the raw query."""
    fields = _fields(headers)
    if missing := [_HEADER_PREFIX + name for name in _REQUIRED if name not in fields]:
        raise _refusal("missing_signature", f"a signed request needs {', '.join(missing)}")
    if fields["Version"] != _VERSION or fields.get("Crypto", _SCHEME) != _SCHEME:
        raise _refusal("invalid_signature", "only btauth/1 with an sr25519 key is accepted")
    hotkey, nonce, signature = _key(fields, "Hotkey"), _nonce(fields), _signature(fields)
    if "Receiver" in fields and _key(fields, "Receiver") != receiver:
        raise _refusal("wrong_receiver", f"sign the request for receiver {to_ss58(receiver)}")
    age_s = (now_ns - nonce) / 1e9
    if not -MAX_AHEAD_S <= age_s <= max_age_s:
        offset = f"{abs(age_s):.1f} s {'old' if age_s > 0 else 'in the future'}"
        raise _refusal("stale_signature", f"the nonce is {offset}; check the clock and sign again")

    body_hash = hashlib.sha256(body).hexdigest()
    for signed_path in (path, GATEWAY_PREFIX + path):
        text = _signed_text(fields, method, signed_path, body_hash)
        for message in (text, b"<Bytes>" + text + b"</Bytes>"):  # browser wallets wrap the text
            if verify(hotkey, message, signature, context=_CONTEXT):
                return SignedRequest(hotkey, nonce)
    raise _refusal(
        "invalid_signature", "the signature does not match this hotkey, method, path and body"
    )


def _fields(headers: Mapping[str, str]) -> dict[str, str]:
    names = {(_HEADER_PREFIX + name).lower(): name for name in _REQUIRED + _OPTIONAL}
    return {names[key.lower()]: value for key, value in headers.items() if key.lower() in names}


def _signed_text(fields: Mapping[str, str], method: str, path: str, body_hash: str) -> bytes:
    request = [method.upper(), path, body_hash]
    parties = [fields["Hotkey"], fields.get("Receiver", "-")]
    return "\n".join([f"btauth/{_VERSION}", _SCHEME, *request, fields["Nonce"], *parties]).encode()


def _key(fields: Mapping[str, str], name: str) -> str:
    try:
        return parse_hotkey(fields[name])
    except Refusal as malformed:
        raise _refusal("invalid_signature", f"{_HEADER_PREFIX}{name}: {malformed}") from None


def _nonce(fields: Mapping[str, str]) -> int:
    if _NONCE.fullmatch(fields["Nonce"]) and (nonce := int(fields["Nonce"])) < 2**63:
        return nonce
    raise _refusal("invalid_signature", f"{_HEADER_PREFIX}Nonce must be Unix time in nanoseconds")


def _signature(fields: Mapping[str, str]) -> bytes:
    if match := _SIGNATURE.fullmatch(fields["Signature"]):
        return bytes.fromhex(match[1])
    raise _refusal("invalid_signature", f"{_HEADER_PREFIX}Signature must be 64 bytes in hex")


def _refusal(code: str, message: str) -> Refusal:
    return Refusal(code, message, status=401)
