"""Keeps slow uploads and costly requests from occupying the API.

Each refusal is a 4xx, because the gateway stops routing to us after three answers of 5xx.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator

from starlette.types import Receive

from prism_core.errors import Refusal
from prism_core.intake import MAX_BODY_BYTES

SILENCE_S, UPLOAD_S = 10.0, 120.0
MAX_HELD_BYTES = 16 * MAX_BODY_BYTES
"""For all the bodies that are arriving or being worked on. One address may hold half."""
SMALL_BYTES = 128 << 10
"""A body up to this size is always taken, so that large junk cannot keep a usual entry out."""
LANES, MAX_WAITING = 4, 64
TOO_LARGE = f"a request may hold {MAX_BODY_BYTES:,} bytes at most"


def busy(why: str) -> Refusal:
    return Refusal("rate_limited", f"{why}; send it again in a few seconds", status=429)


def _take_off(counts: Counter[str], client: str, amount: int) -> None:
    counts[client] -= amount
    if counts[client] <= 0:
        del counts[client]


class Uploads:
    """Reads bodies, within limits on their size, their time and the memory that they hold."""

    def __init__(self) -> None:
        self._held: Counter[str] = Counter()

    @contextlib.asynccontextmanager
    async def body(self, address: str, receive: Receive) -> AsyncIterator[bytes]:
        data = bytearray()
        try:
            await self._read(address, receive, data)
            yield bytes(data)
        finally:
            _take_off(self._held, address, len(data))

    async def _read(self, address: str, receive: Receive, data: bytearray) -> None:
        try:
            async with asyncio.timeout(UPLOAD_S):
                while True:
                    message = await asyncio.wait_for(receive(), SILENCE_S)
                    if message["type"] == "http.disconnect":
                        raise Refusal("invalid_submission", "the upload was cut off")
                    data += (piece := message.get("body", b""))
                    self._held[address] += len(piece)
                    if len(data) > MAX_BODY_BYTES:
                        raise Refusal("payload_too_large", TOO_LARGE, status=413)
                    held = max(self._held.total(), 2 * self._held[address])
                    if piece and len(data) > SMALL_BYTES and held > MAX_HELD_BYTES:
                        raise busy("too many uploads are under way")
                    if not message.get("more_body"):
                        return
        except TimeoutError:
            why = f"an upload may take {UPLOAD_S:g} s, and be silent for {SILENCE_S:g} s"
            raise Refusal("request_timeout", why, status=408) from None


class Lanes:
    """Lets a few costly requests run at once, and one at a time for each client."""

    def __init__(self) -> None:
        self._running: set[str] = set()
        self._present: Counter[str] = Counter()

    @contextlib.asynccontextmanager
    async def turn(self, client: str) -> AsyncIterator[None]:
        if self._present[client] > MAX_WAITING:
            raise busy("too many of your requests are waiting")
        self._present[client] += 1
        try:
            while client in self._running or len(self._running) >= LANES:
                await asyncio.sleep(0.01)
            self._running.add(client)
            try:
                yield
            finally:
                self._running.discard(client)
        finally:
            _take_off(self._present, client, 1)
