"""Keeps large answers, and clients that read them slowly, from occupying the API."""

import asyncio
import contextlib
import re

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.middleware.occupancy import SILENCE_S, busy

EVIDENCE = re.compile("/v1/epochs/[^/]+/record|/v1/submissions/[^/]+/(zip|export)")
CHECKPOINT = re.compile("/v1/submissions/[^/]+/checkpoint/[^/]+")
DOWNLOAD_S = 900.0


class Downloads:
    """Lets a few downloads run at once, half of them for one address, and prepares one at a time.

    Preparing an answer takes a thread and a core. Sending it takes only the connection.
    """

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._addresses: list[str] = []
        self._preparing: Scope | None = None

    async def serve(
        self, address: str, app: ASGIApp, scope: Scope, receive: Receive, send: Send
    ) -> None:
        if max(len(self._addresses), 2 * self._addresses.count(address)) >= self._at_once:
            raise busy("too many downloads are under way")
        self._addresses.append(address)
        try:
            while self._preparing is not None:
                await asyncio.sleep(0.01)
            self._preparing = scope
            with contextlib.suppress(TimeoutError):  # the server then closes the connection
                await self._send_in_time(app, scope, receive, send)
        finally:
            self._addresses.remove(address)
            self._prepared(scope)

    async def _send_in_time(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        clock = asyncio.get_running_loop().time
        end = clock() + DOWNLOAD_S

        async def watched(message: Message) -> None:
            self._prepared(scope)
            if not deadline.expired():
                deadline.reschedule(min(clock() + SILENCE_S, end))
            await send(message)

        async with asyncio.timeout_at(end) as deadline:
            await app(scope, receive, watched)

    def _prepared(self, scope: Scope) -> None:
        if self._preparing is scope:
            self._preparing = None
