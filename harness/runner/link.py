"""A jail's end of the socket to the examiner. It needs only the standard library."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness.protocol.frames import Channel

Header = dict[str, Any]


class Link:
    """Sends and receives frames. A miner's threads, such as a prefetcher, may share it."""

    def __init__(self, descriptor: int) -> None:
        connection = socket.socket(fileno=descriptor)
        connection.set_inheritable(False)
        self._channel = Channel(connection)
        self.lock = threading.RLock()
        self._hello = self.listen()[0]
        self.paths: dict[str, str] = self._hello["paths"]

    def ready(self) -> Header:
        """Carry out the examiner's probe, and get the job."""
        probe = self._hello["probe"]
        Path(probe["file"]).touch()
        Path(probe["file"]).unlink()
        if self._hello["jailed"]:  # anywhere else the query would reach a real name server
            with contextlib.suppress(OSError):
                socket.gethostbyname(probe["host"])
        subprocess.run(["echo", probe["token"]], capture_output=True, check=True)
        return self.ask("ready", canary=probe["canary"])[0]

    def tell(self, kind: str, payload: bytes | memoryview = b"", **fields: object) -> None:
        with self.lock:
            self._channel.send({"kind": kind, **fields}, payload)

    def ask(
        self, kind: str, payload: bytes | memoryview = b"", **fields: object
    ) -> tuple[Header, bytearray]:
        with self.lock:
            self.tell(kind, payload, **fields)
            return self.listen()

    def listen(self) -> tuple[Header, bytearray]:
        return receive(self._channel)


def receive(channel: Channel) -> tuple[Header, bytearray]:
    header, payload = channel.receive()
    return json.loads(header), payload


def serve_in_background(listener: socket.socket, serve: Callable[[socket.socket], None]) -> None:
    """Accept connections for ever, and serve each in a thread of its own."""

    def accept() -> None:
        while True:
            threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


@contextlib.contextmanager
def connect() -> Iterator[Link]:
    """Link to the socket named on the command line, report any crash, and then end the process."""
    link = Link(int(sys.argv[1]))
    try:
        yield link
    except BaseException as error:  # noqa: BLE001  (miner code may raise anything)
        traceback.print_exc()
        summary = "".join(traceback.format_exception_only(error)).strip()
        # No reply comes. Waiting for one lets the examiner see which limit, if any, was the cause.
        with contextlib.suppress(EOFError):
            link.ask("crashed", error=summary.encode(errors="replace").decode()[-2000:])
    os._exit(0)  # without waiting for threads or exit hooks of miner code
