"""Gives every HTTP client the same trusted certificates and the same way to try a call again."""

import contextlib
import functools
import re
import ssl
import time
from collections.abc import Callable, Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import TypeVar

import httpx
import tenacity

Result = TypeVar("Result")


@functools.cache
def tls_context() -> ssl.SSLContext:
    """Returns one shared context, because loading the certificates is slow."""
    return httpx.create_ssl_context()


class TryAgain(Exception):
    """A call failed for a reason that may pass. `asked_s` is the wait that the server asked for."""

    def __init__(self, cause: str, asked_s: float | None = None) -> None:
        super().__init__(cause)
        self.asked_s = asked_s


def with_retries(call: Callable[[], Result], waits_s: Sequence[float], longest_s: float) -> Result:
    """Makes the call, and repeats it after each of `waits_s` for as long as it raises TryAgain.

    A wait that the server asks for replaces the planned wait, up to `longest_s`. The last TryAgain
    is raised to the caller.
    """
    planned = iter(waits_s)

    def wait_s(state: tenacity.RetryCallState) -> float:
        error, planned_s = state.outcome and state.outcome.exception(), next(planned, 0)
        assert isinstance(error, TryAgain)
        return min(planned_s if error.asked_s is None else error.asked_s, longest_s)

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TryAgain),
        stop=tenacity.stop_after_attempt(1 + len(waits_s)),
        wait=wait_s,
        sleep=time.sleep,
        reraise=True,
    )(call)


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    """Returns the wait that a Retry-After header gives, as seconds or as a date."""
    header = headers.get("retry-after", "")
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        return float(header)
    with contextlib.suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    return None
