"""The certificates that our HTTPS clients trust.

Waiting out a rate limit, and reporting a refusal.
"""

import functools
import re
import ssl
import time
from collections.abc import Mapping

import httpx
from pydantic import SecretStr

from prism_core.errors import OperatorFault


@functools.cache
def tls_context() -> ssl.SSLContext:
    """Made once, because loading the certificates is slow."""
    return httpx.create_ssl_context()


TRIES = 4
TIMEOUT_S = 300
LONGEST_WAIT_S = 3600
UNSTATED_WAIT_S = 60


def wait_asked_s(status: int, headers: Mapping[str, str]) -> float | None:
    """None if the answer is not a rate limit. A 403 can be one."""
    if status not in (403, 429, 503):
        return None
    if (after := headers.get("retry-after")) is not None:
        return int(after) if after.isdecimal() else UNSTATED_WAIT_S
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 0) + 1
    return UNSTATED_WAIT_S if status == 429 else None


def waited(status: int, headers: Mapping[str, str], tries: int) -> bool:
    """Sleep for as long as the answer asks, if the call is worth making again."""
    wait_s = wait_asked_s(status, headers)
    if wait_s is None or wait_s > LONGEST_WAIT_S or tries >= TRIES:
        return False
    time.sleep(wait_s)
    return True


def fault(target: str, cause: object, token: SecretStr) -> OperatorFault:
    """A server may echo the token, and the query of a storage URL is a credential too."""
    text = re.sub(r"\?\S+", "", str(cause).replace(token.get_secret_value(), "[token]"))
    return OperatorFault(
        f"cannot publish to {target}: {' '.join(text.split())[:300]}", code="publish"
    )
