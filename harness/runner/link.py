"""The runner's end of the socket to the examiner."""

import json
import socket
import threading
from typing import Any

from harness.protocol.frames import Channel

Header = dict[str, Any]


class Link:
    """Safe to share between threads, as a miner's prefetcher and trainer do."""

    def __init__(self, descriptor: int) -> None:
        connection = socket.socket(fileno=descriptor)
        connection.set_inheritable(False)
        self._channel = Channel(connection)
        self._lock = threading.RLock()

    def tell(self, kind: str, payload: bytes | memoryview = b"", **fields: object) -> None:
        with self._lock:
            self._channel.send({"kind": kind, **fields}, payload)

    def ask(
        self, kind: str, payload: bytes | memoryview = b"", **fields: object
    ) -> tuple[Header, bytearray]:
        with self._lock:
            self.tell(kind, payload, **fields)
            header, reply = self._channel.receive()
        return json.loads(header), reply
