"""A line for each request. Headers, queries and bodies may hold secrets, and are left out."""

import logging
import re
import time
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from prism_resources.logs import about

NAMES_A_SUBMISSION = re.compile(r"/(?:submissions|artifacts)/([0-9a-f]{64})(?:/|$)")

log = logging.getLogger(__name__)


@dataclass
class AccessLog:
    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not log.isEnabledFor(logging.INFO):
            await self.app(scope, receive, send)
            return
        began, status, path = time.monotonic(), 500, scope["path"]

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        named = NAMES_A_SUBMISSION.search(path)
        with about(named[1] if named else None):
            try:
                await self.app(scope, receive, noting)
            finally:
                fields = {
                    "status": status,
                    "peer": (scope.get("client") or [None])[0],
                    "duration_ms": round(1000 * (time.monotonic() - began), 1),
                }
                log.info("%s %s", scope["method"], path, extra={"fields": fields})
