"""Keeps a phase's status file fresh, and writes how the phase ended."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, Self

from harness.jail.log import JailLog
from harness.protocol.report import Failure, RunFailed, Status

PERIOD_S = 0.5


class Heartbeat:
    def __init__(self, path: Path, show: Callable[[str], None] = lambda detail: None) -> None:
        self.detail = "starting"
        """What the phase is doing, in words for whoever waits on it."""
        self.log: JailLog | None = None
        """The log whose tail goes into the status. Never an exam jail's: it may quote questions."""
        self._path = path
        self._prefix, self._show = "", show
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._write("running")
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._ended.set()
        self._thread.join()
        if error is None:
            self._write("done")
        elif isinstance(error, RunFailed):
            self._write("failed", error.failure)
        else:
            self._write("failed", Failure(stage="examiner", reason="crashed", message=repr(error)))

    @contextlib.contextmanager
    def within(self, part: str) -> Iterator[None]:
        """Prefix each detail with the name of a part of the phase while the block runs."""
        self._prefix = f"{part}: "
        try:
            yield
        finally:
            self._prefix = ""

    def _beat(self) -> None:
        while not self._ended.wait(PERIOD_S):
            self._write("running")
            self._show(self._prefix + self.detail)

    def _write(
        self, state: Literal["running", "done", "failed"], failure: Failure | None = None
    ) -> None:
        Status(
            state=state,
            detail=self._prefix + self.detail,
            heartbeat_ms=time.time_ns() // 1_000_000,
            failure=failure,
            log=self.log.tail() if self.log else None,
        ).write(self._path)
