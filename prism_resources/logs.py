"""Formats a service's log as one JSON object a line, with the submission that it concerns."""

import contextlib
import functools
import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path

OURS = ("api", "prism_assets", "prism_cli", "prism_resources", "prism_services")
LEFT_OUT = ("dagster", "paramiko")
"""Dagster writes its own lines, and paramiko logs what it also raises."""
MAX_MESSAGE_CHARS = 2000
MAX_FILE_BYTES = 50 * 10**6

_submission_id: ContextVar[str | None] = ContextVar("submission_id", default=None)


@contextlib.contextmanager
def about(submission_id: str | None) -> Iterator[None]:
    """Adds this submission id to every line that is logged inside the block."""
    token = _submission_id.set(submission_id)
    try:
        yield
    finally:
        _submission_id.reset(token)


class JsonLines(logging.Formatter):
    """Writes only ASCII, so that no miner's text can start a line or drive a terminal.

    `extra={"fields": {...}}` adds keys to the line.
    """

    def format(self, record: logging.LogRecord) -> str:
        # During a run, Dagster puts the run's name and id in front of the message.
        message = getattr(record, "dagster_meta", {}).get("orig_message") or record.getMessage()
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message[:MAX_MESSAGE_CHARS],
            **getattr(record, "fields", {}),
        }
        if (submission_id := _submission_id.get()) is not None:
            line["submission_id"] = submission_id
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


@functools.cache
def configure() -> None:
    """Sends a service's log, and libraries' warnings, to standard error as JSON lines."""
    # A copy of the descriptor, as Dagster points the original at a file of its own during a run.
    handler = logging.StreamHandler(os.fdopen(os.dup(2), "w"))
    handler.setFormatter(JsonLines())
    handler.addFilter(lambda record: not record.name.startswith(LEFT_OUT))
    logging.getLogger().addHandler(handler)
    logging.captureWarnings(True)
    for name in OURS:
        logging.getLogger(name).setLevel(logging.INFO)


def rotate(path: Path) -> None:
    """Moves the lines of a log that has grown too large into `<name>.1`, replacing that file.

    The log is copied and emptied, because its writers keep it open for appending. A line that is
    written just between the two is lost. If the copy fails, as on a full disk, the log stays.
    """
    with contextlib.suppress(OSError):
        if path.stat().st_size > MAX_FILE_BYTES:
            shutil.copyfile(path, f"{path}.1")
            os.truncate(path, 0)
