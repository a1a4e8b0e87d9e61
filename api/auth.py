"""Identifies who sent a request: a miner by signature, or the operator by admin token."""

import hashlib
import hmac
import logging
import time

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from api.dependencies import PlatformParam
from prism_core.errors import Refusal
from prism_core.intake.text import decode_saved
from prism_core.request_auth import SignedRequest, is_signed, verify_request
from prism_core.submission import Submission
from prism_resources.platform import Platform

log = logging.getLogger(__name__)

Verdict = SignedRequest | Refusal
VERDICT = "prism.signature"
"""The key of a request's scope that holds the verdict, if the middleware has checked already."""


def check_signature(request: Request, body: bytes, platform: Platform, now_ns: int) -> Verdict:
    """Returns who signed, or why nobody did. It does not look at whether the nonce is spent."""
    path, query = request.scope["raw_path"], request.scope["query_string"]
    try:
        return verify_request(
            request.headers,
            request.method,
            (path + b"?" + query if query else path).decode("latin-1"),
            body,
            receiver=platform.signing_key.hotkey,
            now_ns=now_ns,
            max_age_s=platform.settings.signature_max_age_s,
        )
    except Refusal as refusal:
        return refusal


def signer_of(request: Request, body: bytes, platform: Platform) -> str | None:
    """Returns the hotkey that signed, or None for an unsigned request where those are allowed."""
    if platform.settings.intake_auth == "unsigned" and not is_signed(request.headers):
        return None
    signed = request.scope.get(VERDICT) or check_signature(request, body, platform, time.time_ns())
    if not isinstance(signed, SignedRequest):
        raise signed
    with platform.store.write() as tx:
        fresh = tx.slots.spend_nonce(signed.hotkey, signed.nonce)
    if not fresh:
        message = "this signature has been used; sign the request again"
        raise Refusal("replayed_request", message, status=401)
    return signed.hotkey


def check_may_read_patch(
    request: Request, platform: Platform, submission: Submission, *, body: bytes = b""
) -> None:
    """Refuses to show a patch that is not yet public to anyone but its miner and the operator.

    The miner must sign even where intake is unsigned, because a hotkey is no secret.
    """
    if "authorization" in request.headers:
        require_admin(request, platform)
    elif not is_signed(request.headers):
        message = (
            f"the patch of a {submission.status} submission is shown only to a request that its "
            "hotkey signed; it becomes public once it is scored or rejected"
        )
        raise Refusal("patch_not_public", message, status=403)
    else:
        check_owner(submission, signer_of(request, body, platform))


def check_owner(submission: Submission, signer: str | None) -> None:
    if signer not in (None, submission.miner_hotkey):
        message = f"the submission belongs to hotkey {submission.miner_hotkey}, but {signer} signed"
        raise Refusal("hotkey_mismatch", message, status=403)


def require_admin(request: Request, platform: PlatformParam) -> None:
    if not (tokens := _admin_tokens(platform)):
        message = "the operator has set no admin token in PRISM_ADMIN_TOKENS_FILE"
        raise Refusal("auth_unconfigured", message, status=503)
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    # Digests are compared, so that timing reveals neither a token's length nor which matched.
    given = hashlib.sha256(token.strip().encode("latin-1")).digest()
    matches = sum(hmac.compare_digest(given, hashlib.sha256(each).digest()) for each in tokens)
    if scheme.lower() != "bearer" or not matches:
        message = "this needs the header Authorization: Bearer, with an admin token"
        raise Refusal("unauthorized", message, status=401)


def _admin_tokens(platform: Platform) -> list[bytes]:
    """Reads the tokens afresh, so that a token can be revoked without a restart."""
    if (path := platform.settings.admin_tokens_file) is None:
        return []
    try:
        text = decode_saved(path.read_bytes())
    except OSError as error:
        log.error("cannot read the admin tokens in %s: %s", path, error.strerror)
        return []
    lines = (line.strip() for line in text.splitlines())
    return [line.encode() for line in lines if line and not line.startswith("#")]


ADMIN_ONLY = [Depends(HTTPBearer(auto_error=False)), Depends(require_admin)]
"""Guards the routes under /v1/admin. `HTTPBearer` only names the scheme in OpenAPI."""
