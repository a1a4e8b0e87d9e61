"""Limits how often a client may call and how much it may send, before any route runs."""

import asyncio
import contextlib
import math
import re
import time
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.auth import VERDICT, check_signature
from api.middleware.downloads import CHECKPOINT, EVIDENCE, Downloads
from api.middleware.errors import envelope
from api.middleware.occupancy import TOO_LARGE, Lanes, Uploads
from api.middleware.signatures import SignatureQueue
from prism_core.errors import PrismError, Refusal
from prism_core.hotkeys import parse_hotkey
from prism_core.intake import MAX_BODY_BYTES
from prism_core.request_auth import SignedRequest, is_signed
from prism_resources.platform import Platform

MAX_CLIENTS = 20_000
READS = ("GET", "HEAD", "OPTIONS")
CHECKPOINT_UPLOAD = re.compile("/v1/admin/artifacts/[^/]+/receive")
"""This route has no body limit here: it reads only an admin's body, up to the model's size."""
WEBSITE, WEBSITE_TIMES = re.compile("/v1/submissions(/[^/]+)?"), 10
"""The gateway's website makes 25 of these cheap reads for each page view, all from one address."""
READS_PER_DOWNLOAD = 5
BUSY_WAIT_S = 5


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
    """Counts a request against its address or, if a miner of the subnet signed it, their hotkey.

    Behind the gateway every caller has one address, so that is all that keeps one caller's junk
    from shutting the miners out.
    """

    def __init__(self, app: ASGIApp, platform: Platform) -> None:
        self.app, self.platform = app, platform
        reads = platform.settings.reads_per_minute
        self.allowances = {
            "reads": Allowance(reads),
            "reads of submissions": Allowance(WEBSITE_TIMES * reads),
            "downloads": Allowance(math.ceil(reads / READS_PER_DOWNLOAD)),
            "writes": Allowance(platform.settings.writes_per_minute),
        }
        self.uploads, self.lanes, self.signatures = Uploads(), Lanes(), SignatureQueue()
        self.downloads = {EVIDENCE: Downloads(at_once=16), CHECKPOINT: Downloads(at_once=4)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        if scope["path"].startswith("/v1/"):
            # A redirect would name our own address, not the gateway's.
            scope["path"] = scope["path"].rstrip("/")
        try:
            await self._admit(scope, receive, send)
        except Refusal as refusal:
            response = envelope(refusal.status, refusal.code, str(refusal))
            if refusal.status == 429:
                response.headers["Retry-After"] = str(refusal.more.get("wait_s", BUSY_WAIT_S))
            await response(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = Headers(scope=scope), scope["path"]
        address, is_read = (
            client_of(scope, self.platform.settings.trusted_proxies),
            scope["method"] in READS,
        )
        for paths, downloads in self.downloads.items():
            if is_read and paths.fullmatch(path):  # these are the same for anyone, signed or not
                self._spend("downloads", address)
                await downloads.serve(address, self.app, scope, receive, send)
                return
        kind = (
            ("reads of submissions" if WEBSITE.fullmatch(path) else "reads")
            if is_read
            else "writes"
        )
        is_upload = CHECKPOINT_UPLOAD.fullmatch(path)
        signed = is_signed(headers) and not is_upload
        claimed = await asyncio.to_thread(self._miner_named, headers) if signed else None
        if not claimed and (signed or not (is_read and path == "/health")):
            self._spend(kind, address)
        if is_upload:
            await self.app(scope, receive, send)
            return
        declared = headers.get("content-length", "")
        if declared.isdecimal() and float(declared) > MAX_BODY_BYTES:
            raise Refusal("payload_too_large", TOO_LARGE, status=413)
        async with self.uploads.body(address, receive) as body:
            client = address
            if claimed:
                check = partial(
                    check_signature, Request(scope), body, self.platform, time.time_ns()
                )
                scope[VERDICT] = verdict = await self.signatures.check(claimed, check)
                if isinstance(verdict, SignedRequest) and verdict.hotkey == claimed:
                    client = claimed
                self._spend(kind, client)
            is_costly = signed or not (is_read or path.startswith("/v1/admin/"))
            async with self.lanes.turn(client) if is_costly else contextlib.nullcontext():
                await self.app(scope, _replaying(body, receive), send)

    def _spend(self, kind: str, client: str) -> None:
        allowance = self.allowances[kind]
        if wait_s := allowance.spend(client, time.monotonic()):
            message = f"a client may send {allowance.per_minute} {kind} a minute; wait {wait_s} s"
            refusal = Refusal("rate_limited", message, status=429)
            refusal.more = {"wait_s": wait_s}
            raise refusal

    def _miner_named(self, headers: Headers) -> str | None:
        """Returns the hotkey that claims to have signed, if it is on the subnet."""
        with contextlib.suppress(PrismError):
            hotkey = parse_hotkey(headers.get("x-bittensor-hotkey", ""))
            with self.platform.store.read() as tx:
                epoch = tx.epochs.newest()
            return hotkey if epoch and hotkey in epoch.metagraph.uids else None
        return None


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


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [body]

    async def replay() -> Message:
        return {"type": "http.request", "body": unread.pop()} if unread else await receive()

    return replay
