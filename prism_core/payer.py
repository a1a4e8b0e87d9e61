"""Reads the provider credentials with which a miner pays for a rented pod."""

import hmac
import json
import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field, SecretStr

from prism_core.errors import Refusal
from prism_core.record import Record

Backend = Literal["local", "ssh", "lium", "verda"]
RENTED: tuple[Backend, ...] = ("lium", "verda")
MAX_KEY_CHARS = 4096
VERDA_HEADERS = "X-Verda-Client-Id, X-Verda-Client-Secret and X-Verda-Inference-Key"


class LiumPayer(Record):
    provider: Literal["lium"] = "lium"
    api_key: SecretStr


class VerdaPayer(Record):
    provider: Literal["verda"] = "verda"
    client_id: SecretStr
    client_secret: SecretStr
    inference_key: SecretStr


Payer = Annotated[LiumPayer | VerdaPayer, Field(discriminator="provider")]


def reveal_payer(payer: Payer) -> dict[str, str]:
    """Returns the payer's fields in the clear, to be sealed or compared but never shown."""
    return {k: v.get_secret_value() if isinstance(v, SecretStr) else v for k, v in payer}


def same_payer(one: Payer, other: Payer) -> bool:
    """Compares two payers' credentials in constant time."""
    return hmac.compare_digest(json.dumps(reveal_payer(one)), json.dumps(reveal_payer(other)))


def read_payer(headers: Mapping[str, str]) -> Payer | None:
    """Reads the payer from headers with lower-case names. A Refusal never quotes a header."""
    choice = headers.get("x-compute-provider", "").strip().lower()
    if choice not in ("", *RENTED):
        raise Refusal("invalid_request", "X-Compute-Provider must be lium or verda")
    lium = _key(headers, "X-Lium-Api-Key")
    client_id = _key(headers, "X-Verda-Client-Id")
    secret = _key(headers, "X-Verda-Client-Secret")
    inference = _key(headers, "X-Verda-Inference-Key") or _key(headers, "X-Verda-Api-Key")
    verda = None
    if client_id and secret and inference:
        verda = VerdaPayer(client_id=client_id, client_secret=secret, inference_key=inference)
    elif client_id or secret or inference or choice == "verda":
        raise Refusal("missing_verda_credentials", f"Verda needs all of {VERDA_HEADERS}")
    if lium and verda and not choice:
        message = "keys for both providers were sent: choose with X-Compute-Provider: lium or verda"
        raise Refusal("ambiguous_compute_provider", message)
    if verda and choice != "lium":
        return verda
    return LiumPayer(api_key=lium) if lium else None


def _key(headers: Mapping[str, str], name: str) -> SecretStr | None:
    text = headers.get(name.lower(), "").strip()
    if len(text) > MAX_KEY_CHARS or not re.fullmatch("[!-~]*", text):
        message = f"{name} must be at most {MAX_KEY_CHARS:,} visible ASCII characters"
        raise Refusal("invalid_request", message)
    return SecretStr(text) if text else None
