"""Who sent a request."""

import time

from fastapi import Request

from api.admin import require_admin
from prism_core.errors import Refusal
from prism_core.request_auth import is_signed, verify_request
from prism_core.submission import Submission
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


def check_may_read_patch(
    request: Request, platform: Platform, submission: Submission, *, body: bytes = b""
) -> None:
    """For a patch that is not public. Unsigned intake does not open it: a hotkey is no secret."""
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
        message = f"the submission is hotkey {submission.miner_hotkey}'s, but {signer} signed"
        raise Refusal("hotkey_mismatch", message, status=403)
