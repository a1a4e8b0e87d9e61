"""Limits how often a client may call and how much it may send, before any route runs."""

import math
import re
import time
from collections import OrderedDict
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.middleware.errors import envelope
from prism_core.intake import MAX_BODY_BYTES
from prism_resources.settings import Settings

MAX_CLIENTS = 20_000
READS = ("GET", "HEAD", "OPTIONS")
CHECKPOINT_UPLOAD = re.compile("/v1/admin/artifacts/[^/]+/receive")
"""This route has no body limit here: it reads only an admin's body, up to the model's size."""
TOO_LARGE = f"a request may hold {MAX_BODY_BYTES:,} bytes at most"


class Allowance:
    """Keeps a token bucket for each client, which holds a minute's requests and refills evenly."""

    def __init__(self, per_minute: int) -> None:
        self.per_minute = per_minute
        self.buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def spend(self, client: str, now_s: float) -> int:
        """Counts a request, and returns the seconds to wait, or 0 if the request may pass."""
        if not self.per_minute:
            return 0
        left, then_s = self.buckets.pop(client, (self.per_minute, now_s))
        left = min(self.per_minute, left + (now_s - then_s) * self.per_minute / 60)
        self.buckets[client] = (left - 1 if left >= 1 else left, now_s)
        if len(self.buckets) > MAX_CLIENTS:
            self.buckets.popitem(last=False)  # the client that has been idle longest
        return 0 if left >= 1 else math.ceil((1 - left) * 60 / self.per_minute)


class Limits:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app = app
        self.proxies = settings.trusted_proxies
        self.reads = Allowance(settings.reads_per_minute)
        self.writes = Allowance(settings.writes_per_minute)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        kind, allowance = (
            ("reads", self.reads) if scope["method"] in READS else ("writes", self.writes)
        )
        is_probe = kind == "reads" and scope["path"] == "/health"
        client = client_of(scope, self.proxies)
        if not is_probe and (wait_s := allowance.spend(client, time.monotonic())):
            message = f"an address may send {allowance.per_minute} {kind} a minute; wait {wait_s} s"
            refusal = envelope(429, "rate_limited", message)
            refusal.headers["Retry-After"] = str(wait_s)
            return await refusal(scope, receive, send)
        if CHECKPOINT_UPLOAD.fullmatch(scope["path"]):
            return await self.app(scope, receive, send)
        declared = Headers(scope=scope).get("content-length", "")
        if declared.isdecimal() and float(declared) > MAX_BODY_BYTES:
            return await envelope(413, "payload_too_large", TOO_LARGE)(scope, receive, send)
        return await self.app(scope, _limit_body(receive), send)


def client_of(scope: Scope, proxies: Sequence[IPv4Network | IPv6Network]) -> str:
    """Returns the nearest address that is not a trusted proxy. Those beyond it can be forged."""
    address = _address(scope["client"][0]) if scope.get("client") else None
    hops = ",".join(Headers(scope=scope).getlist("x-forwarded-for")).split(",")
    while address and hops and any(address in network for network in proxies):
        if (forwarded := _address(hops.pop())) is None:
            break
        address = forwarded
    if isinstance(address, IPv6Address):  # one subscriber has a whole /64
        return str(IPv6Network((int(address), 64), strict=False))
    return str(address)


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text.strip())
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _limit_body(receive: Receive) -> Receive:
    size = 0

    async def receive_limited() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY_BYTES:
            raise HTTPException(413, TOO_LARGE)  # FastAPI turns any other error here into a 400
        return message

    return receive_limited
