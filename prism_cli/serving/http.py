"""Serves the API with uvicorn, in the foreground or in a thread."""

import asyncio
import contextlib
import logging
import socket
import threading
from collections.abc import Iterator

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from api.app import create_app
from prism_core.errors import PrismError
from prism_resources.platform import Platform

MAX_CONNECTIONS, HEADERS_S = 900, 10.0

log = logging.getLogger(__name__)


class _Connection(H11Protocol):
    """Closes a connection that sends no whole headers in time, which uvicorn would keep."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._look_again(idle_after=None)

    def _look_again(self, idle_after: object) -> None:
        def look() -> None:
            is_idle = self.cycle is None or self.cycle.response_complete
            if is_idle and self.cycle is idle_after:
                self.transport.close()
            elif not self.transport.is_closing():
                self._look_again(self.cycle if is_idle else self)

        self.loop.call_later(HEADERS_S, look)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise PrismError(f"cannot listen on {host}:{port}: {cause}") from None


def serve_forever(platform: Platform, host: str, port: int) -> None:
    with listen(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        log.info("API (%s profile) on http://%s:%s", platform.settings.profile, host, port)
        server, stop = _server(platform), threading.Event()
        if registry := platform.registry:
            threading.Thread(target=registry.keep_registered, args=[stop], daemon=True).start()
        try:
            server.run([listener])
        finally:
            stop.set()


@contextlib.contextmanager
def serve_in_background(platform: Platform) -> Iterator[str]:
    """Serves the API on a free loopback port, and yields its URL."""
    server = _server(platform)
    with listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def _server(platform: Platform) -> uvicorn.Server:
    # PRISM_TRUSTED_PROXIES alone decides whose X-Forwarded-For counts.
    config = uvicorn.Config(
        create_app(platform),
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=5,
        proxy_headers=False,
        http=_Connection,
        limit_concurrency=MAX_CONNECTIONS,
    )
    return uvicorn.Server(config)
