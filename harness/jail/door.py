"""Connects on behalf of a jail that may not, to one Unix socket and no other."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def open_door(address: Path) -> Iterator[int]:
    """A descriptor for the jail. Each byte written to it is answered with a fresh connection."""
    ours, theirs = socket.socketpair()

    def admit() -> None:
        with ours, contextlib.suppress(OSError):
            while ours.recv(1):
                with socket.socket(socket.AF_UNIX) as connection:
                    connection.connect(str(address))
                    socket.send_fds(ours, [b"."], [connection.fileno()])

    threading.Thread(target=admit, daemon=True).start()
    with theirs:
        yield theirs.fileno()
