"""Keeps the end of what a jail prints."""

import os
import threading
from pathlib import Path
from typing import IO

from harness.protocol.report import LOG_LINE_CHARS, LOG_LINES, LogTail

PREFIX = "miner| "


class JailLog:
    """Drains a pipe in the background, so a jail can print without limit and fill nothing."""

    def __init__(self, pipe: IO[bytes], *, limit_bytes: int) -> None:
        self._kept = bytearray()
        self._lines = 0
        self._lock = threading.Lock()
        self._limit_bytes = limit_bytes
        self._reader = threading.Thread(target=self._drain, args=(pipe,), daemon=True)
        self._reader.start()

    def _drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                with self._lock:
                    self._kept += chunk
                    self._lines += chunk.count(b"\n")
                    del self._kept[: -self._limit_bytes]

    def tail(self) -> LogTail:
        """Return the last whole lines so far."""
        with self._lock:
            total, end = self._lines, bytes(self._kept[-LOG_LINES * LOG_LINE_CHARS :])
        lines = end.decode(errors="replace").split("\n")[:-1][-LOG_LINES:]
        return LogTail(total=total, lines=[f"{PREFIX}{line}"[:LOG_LINE_CHARS] for line in lines])

    def text(self) -> str:
        """Return all that was kept. Call it once the jail has ended."""
        self._reader.join(timeout=5)
        return bytes(self._kept).decode(errors="replace").replace("\0", "")

    def append_to(self, path: Path) -> None:
        """Append the log to a file, prefixing every line so none can pass for the examiner's."""
        marked = "".join(f"{PREFIX}{line}\n" for line in self.text().splitlines()).encode()
        if len(marked) > self._limit_bytes:
            rest = marked[-self._limit_bytes :].decode(errors="ignore")
            marked = f"{PREFIX}[the start of this log was dropped] {rest}".encode()
        with path.open("ab") as file:
            file.write(marked)
