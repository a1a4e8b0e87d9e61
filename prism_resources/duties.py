"""Remembers when each duty last succeeded, as the time of a file that any process can read."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Duties:
    folder: Path

    def done(self, duty: str) -> None:
        # A full disk must not fail the duty itself. Its age then grows, and raises the alert.
        with contextlib.suppress(OSError):
            self.folder.mkdir(exist_ok=True)
            (self.folder / duty).touch()

    def age_s(self, duty: str) -> float | None:
        """Returns None if it has never succeeded. A clock that was set back gives an age too."""
        try:
            return abs(time.time() - (self.folder / duty).stat().st_mtime)
        except FileNotFoundError:
            return None
