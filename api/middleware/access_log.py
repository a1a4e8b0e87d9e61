"""Logs and times each request. Headers, queries and bodies may hold secrets, and are left out."""

import logging
import re
import time
from dataclasses import dataclass
from http import HTTPMethod

from prometheus_client import Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from prism_resources.logs import about

NAMES_A_SUBMISSION = re.compile(r"/(?:submissions|artifacts)/([0-9a-f]{64})(?:/|$)")

log = logging.getLogger(__name__)


@dataclass
class AccessLog:
    app: ASGIApp
    histogram: Histogram

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        began, status = time.monotonic(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        named = NAMES_A_SUBMISSION.search(scope["path"])
        with about(named[1] if named else None):
            try:
                await self.app(scope, receive, note_status)
            finally:
                self._record(scope, status, time.monotonic() - began)

    def _record(self, scope: Scope, status: int, took_s: float) -> None:
        # Labels hold only route templates and known methods, so no client can add series at will.
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        route = getattr(scope.get("route"), "path", "none")
        self.histogram.labels(method, route, status).observe(took_s)
        peer = (scope.get("client") or [None])[0]
        fields = {"status": status, "peer": peer, "duration_ms": round(1000 * took_s, 1)}
        log.info("%s %s", scope["method"], scope["path"], extra={"fields": fields})
