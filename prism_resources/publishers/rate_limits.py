"""Recognises a publishing target's rate limits, and words its refusals without the token."""

import re
import time
from collections.abc import Mapping

from pydantic import SecretStr

from prism_core.errors import OperatorFault
from prism_resources.http import TryAgain, retry_after_s

TIMEOUT_S = 300
WAITS_S = (60, 60, 60)
"""The waits after rate limits that do not say how long to wait."""
LONGEST_WAIT_S = 3600


def check_rate_limit(status: int, headers: Mapping[str, str], cause: str) -> None:
    """Raises TryAgain if the answer is a rate limit that ends soon enough. A 403 can be one."""
    asked_s, reset = retry_after_s(headers), headers.get("x-ratelimit-reset", "")
    if asked_s is None and headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        asked_s = max(int(reset) - time.time(), 0) + 1
    is_limit = status == 429 or (status in (403, 503) and asked_s is not None)
    if is_limit and (asked_s or 0) <= LONGEST_WAIT_S:
        raise TryAgain(cause, asked_s)


def fault(target: str, cause: object, token: SecretStr) -> OperatorFault:
    """Returns an error without the token, or any URL's query, which may be a credential too."""
    text = re.sub(r"\?\S+", "", str(cause).replace(token.get_secret_value(), "[token]"))
    return OperatorFault(
        f"cannot publish to {target}: {' '.join(text.split())[:300]}", code="publish"
    )
