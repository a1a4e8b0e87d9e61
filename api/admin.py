"""Who the operator is. Routes under /v1/admin are `ADMIN_ONLY`."""

import hashlib
import hmac
import logging

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from api.dependencies import PlatformParam
from prism_core.errors import Refusal
from prism_resources.platform import Platform

log = logging.getLogger(__name__)


def require_admin(request: Request, platform: PlatformParam) -> None:
    if not (tokens := _tokens(platform)):
        message = "the operator has set no admin token in PRISM_ADMIN_TOKENS_FILE"
        raise Refusal("auth_unconfigured", message, status=503)
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    # Digests, so that the time taken tells neither a token's length nor which one matched.
    given = hashlib.sha256(token.strip().encode("latin-1")).digest()
    matches = sum(hmac.compare_digest(given, hashlib.sha256(each).digest()) for each in tokens)
    if scheme.lower() != "bearer" or not matches:
        message = "this needs the header Authorization: Bearer, with an admin token"
        raise Refusal("unauthorized", message, status=401)


ADMIN_ONLY = [Depends(HTTPBearer(auto_error=False)), Depends(require_admin)]
"""The first only names the scheme in OpenAPI."""


def _tokens(platform: Platform) -> list[bytes]:
    """Read each time, so that a token is revoked without a restart."""
    if (path := platform.settings.admin_tokens_file) is None:
        return []
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        log.error("cannot read the admin tokens in %s: %s", path, error.strerror)
        return []
    lines = (line.strip() for line in text.splitlines())
    return [line.encode() for line in lines if line and not line.startswith("#")]
