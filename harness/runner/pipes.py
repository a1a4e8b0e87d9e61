"""Lets pip reach the index in a jail that has no sockets to connect, through named pipes.

A copy is loaded by every Python of the install's environment, so it needs only the standard
library. It is a convenience and no wall: code that goes around it reaches nothing.
"""

import contextlib
import errno
import os
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

INDEX = ("127.0.0.1", 3141)
"""Nothing listens there. It is the name by which pip asks for the pipes."""
CHUNK_BYTES = 1 << 16


def serve(bell: Path, connect: Callable[[], socket.socket]) -> None:
    """Each line written to `bell` names a folder with the two pipes of one connection."""
    os.mkfifo(bell)
    calls = os.fdopen(os.open(bell, os.O_RDWR))

    def answer() -> None:
        for line in calls:
            folder = Path(line.rstrip("\n"))
            _splice(connect(), folder / "request", folder / "answer")

    threading.Thread(target=answer, daemon=True).start()


def reroute(bell: str) -> None:
    """Make this Python's internet sockets lead to `serve`."""

    class Piped(socket.socket):
        _far: socket.socket | None = None

        def __init__(
            self, family: int = -1, type: int = -1, proto: int = -1, fileno: int | None = None
        ) -> None:
            if fileno is None and family in (-1, socket.AF_INET):
                near, self._far = socket.socketpair()
                family, type, proto, fileno = -1, -1, -1, near.detach()
            super().__init__(family, type, proto, fileno)

        def setsockopt(self, level: int, *option: Any) -> None:
            if level != socket.IPPROTO_TCP:
                super().setsockopt(level, *option)

        def connect(self, address: Any) -> None:
            if self._far is None or address != INDEX:
                raise OSError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
            folder = Path(tempfile.mkdtemp(dir=Path(bell).parent))
            os.mkfifo(folder / "request")
            os.mkfifo(folder / "answer")
            _splice(self._far, folder / "answer", folder / "request")
            Path(bell).write_text(f"{folder}\n")

    socket.socket = Piped  # type: ignore[misc]


def _splice(link: socket.socket, incoming: Path, outgoing: Path) -> None:
    def inward() -> None:
        with contextlib.suppress(OSError), incoming.open("rb", buffering=0) as pipe:
            while data := pipe.read(CHUNK_BYTES):
                link.sendall(data)
        with contextlib.suppress(OSError):
            link.shutdown(socket.SHUT_WR)

    def outward() -> None:
        other = threading.Thread(target=inward, daemon=True)
        other.start()
        with link:
            with contextlib.suppress(OSError), outgoing.open("wb") as pipe:
                while data := link.recv(CHUNK_BYTES):
                    pipe.write(data)
                    pipe.flush()
            other.join()

    threading.Thread(target=outward, daemon=True).start()
