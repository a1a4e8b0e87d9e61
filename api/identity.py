"""Who sent a request."""

import time

from fastapi import Request

from prism_core.errors import Refusal
from prism_core.request_auth import is_signed, verify_request
from prism_resources.platform import Platform


def signer_of(request: Request, body: bytes, platform: Platform) -> str | None:
    """The hotkey that signed. None only for an unsigned request where those are allowed."""
    if platform.settings.intake_auth == "unsigned" and not is_signed(request.headers):
        return None
    path, query = request.scope["raw_path"], request.scope["query_string"]
    signed = verify_request(
        request.headers,
        request.method,
        (path + b"?" + query if query else path).decode("latin-1"),
        body,
        receiver=platform.signing_key.hotkey,
        now_ns=time.time_ns(),
        max_age_s=platform.settings.signature_max_age_s,
    )
    with platform.store.write() as tx:
        fresh = tx.slots.spend_nonce(signed.hotkey, signed.nonce)
    if not fresh:
        message = "this signature has been used; sign the request again"
        raise Refusal("replayed_request", message, status=401)
    return signed.hotkey
