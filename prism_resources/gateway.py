"""The client of the gateway, which collects every challenge's leaves and seals the epoch."""

import time

import httpx

from prism_core.errors import OperatorFault
from prism_core.leaves import Leaf

TIMEOUT_S = 30
RETRIES = 3
BACKOFF_S = 0.05
_STORED = (httpx.codes.ACCEPTED, httpx.codes.CONFLICT)  # a conflict: it has this very leaf already
_QUOTED_CHARS = 200


class Gateway:
    """Posts over one connection, which it opens when first needed."""

    def __init__(self, url: str, *, timeout_s: float = TIMEOUT_S) -> None:
        self._client = httpx.Client(
            base_url=_parse_url(url), timeout=timeout_s, follow_redirects=False
        )

    def post(self, leaf: Leaf) -> None:
        """Return once the gateway holds the leaf, or raise OperatorFault. Safe to repeat."""
        name = f"the leaf of {leaf.hotkey} for epoch {leaf.epoch}"
        for attempt in range(1 + RETRIES):
            time.sleep(BACKOFF_S * attempt)
            try:
                response = self._client.post("/v1/weights/raw", json=leaf.gateway_body())
            except httpx.RequestError as error:
                cause = f"{type(error).__name__}: {error}"
                continue
            if response.status_code in _STORED:
                return
            cause = _describe(response)
            if not response.is_server_error:
                raise OperatorFault(f"the gateway refused {name}: {cause}")
        raise OperatorFault(f"the gateway did not take {name} in {1 + RETRIES} tries: {cause}")

    def close(self) -> None:
        self._client.close()


def _parse_url(text: str) -> httpx.URL:
    """The text is never echoed, as it may hold a password."""
    malformed = OperatorFault(
        "BASE_CHALLENGE_GATEWAY_ENDPOINT must be dry-run, or a URL like http(s)://host[:port][/path]"
    )
    try:
        url = httpx.URL(text)
        host = url.host.encode("idna")
    except (httpx.InvalidURL, UnicodeError):
        raise malformed from None
    has_host = host and b"%" not in host  # httpx escapes what no name can hold
    has_port = url.port is None or 0 < url.port < 1 << 16
    if not (url.scheme in ("http", "https") and has_host and has_port) or url.query or url.fragment:
        raise malformed
    return url


def _describe(response: httpx.Response) -> str:
    said = " ".join(response.text.split())[:_QUOTED_CHARS]
    return f"HTTP {response.status_code} {response.reason_phrase} {said}".rstrip()
