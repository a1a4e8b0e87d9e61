"""Keeps a phase's status file fresh until the examiner's libraries are installed."""

import json
import threading
import time
from pathlib import Path
from typing import Self

from harness.pod import NotReady

PERIOD_S = 0.5


class Progress:
    def __init__(self, path: Path) -> None:
        self.detail = "preparing the pod"
        self._path = path
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._ended.set()
        self._thread.join()
        if isinstance(error, NotReady):
            self._write(error.failure)

    def _beat(self) -> None:
        while not self._ended.wait(PERIOD_S):
            self._write(None)

    def _write(self, failure: dict[str, str] | None) -> None:
        status = {
            "format": 1,
            "state": "failed" if failure else "running",
            "detail": self.detail,
            "heartbeat_ms": time.time_ns() // 1_000_000,
            "failure": failure,
        }
        partial = self._path.with_name(f".{self._path.name}.partial")
        partial.write_text(json.dumps(status, separators=(",", ":")), encoding="utf-8")
        partial.replace(self._path)
