"""Frames between the examiner and a jail: two lengths, a JSON header and raw bytes.

Only the standard library is imported here, because the runner shares its process with
whichever packages the miner brought.
"""

import json
import socket
import struct
import time
from collections.abc import Mapping

MAX_HEADER_BYTES = 8 << 20
MAX_PAYLOAD_BYTES = 64 << 20
MAX_BATCH_ROWS, MAX_SEQ_LEN, MAX_BATCH_TOKENS = 4096, 65_536, 1 << 23
VOCAB_PADDING = 1024
"""An embedding table or an output layer has fewer rows than this beyond the vocabulary."""
RAISED_AT_THE_END = "raised: "
"""Begins the finish reason of a preflight whose `train` raised after the stream had ended."""
_LENGTHS = struct.Struct("<II")


class FrameTooLarge(ValueError):
    pass


class Channel:
    """Carries frames. Raises EOFError once the peer is gone, and TimeoutError past `deadline`."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.deadline: float | None = None
        """A monotonic time that binds whole frames, so trickling bytes gains no time."""

    def send(self, header: Mapping[str, object], payload: bytes | memoryview = b"") -> None:
        encoded = json.dumps(header, allow_nan=False).encode()
        try:
            self._arm()
            self._connection.sendall(_LENGTHS.pack(len(encoded), len(payload)) + encoded)
            if len(payload):
                self._connection.sendall(payload)
        except ConnectionError as error:
            raise EOFError from error

    def receive(self) -> tuple[bytearray, bytearray]:
        """Return the next header, still unparsed, and its payload."""
        header_bytes, payload_bytes = _LENGTHS.unpack(self._read(_LENGTHS.size))
        if header_bytes > MAX_HEADER_BYTES or payload_bytes > MAX_PAYLOAD_BYTES:
            raise FrameTooLarge(f"a frame of {header_bytes} + {payload_bytes} bytes is too large")
        return self._read(header_bytes), self._read(payload_bytes)

    def _read(self, size: int) -> bytearray:
        buffer = bytearray(size)
        unfilled = memoryview(buffer)
        while unfilled:
            self._arm()
            try:
                count = self._connection.recv_into(unfilled)
            except ConnectionError as error:
                raise EOFError from error
            if count == 0:
                raise EOFError
            unfilled = unfilled[count:]
        return buffer

    def _arm(self) -> None:
        if self.deadline is not None:
            left = self.deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError
            self._connection.settimeout(left)
