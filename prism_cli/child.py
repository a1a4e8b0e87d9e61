"""One of the processes of `prism up`, with all that it starts."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

STOP_GRACE_S = 10
FIRST_PAUSE_S, LONGEST_PAUSE_S = 1, 30


class Child:
    """Starts when it is made. It leads a process group, which for the daemon holds the runs."""

    def __init__(
        self, name: str, module: Sequence[str], environment: Mapping[str, str], logs: Path
    ) -> None:
        self.name, self._module, self._environment = name, module, environment
        self._log = logs / f"{name}.log"
        self._pause_s, self._started_at = FIRST_PAUSE_S, 0.0
        self._restart_at: float | None = None
        self._start()

    def ending(self) -> str | None:
        if (status := self._process.poll()) is None:
            return None
        return f"the {self.name} process ended with status {status}; see {self._log}"

    def revive(self) -> str | None:
        """Call it now and then. It says so once when the process has ended, and later starts it."""
        if self._restart_at is not None:
            if time.monotonic() >= self._restart_at:
                self._start()
            return None
        if (ending := self.ending()) is None:
            return None
        self.finish()
        has_lasted = time.monotonic() - self._started_at > LONGEST_PAUSE_S
        self._pause_s = FIRST_PAUSE_S if has_lasted else min(2 * self._pause_s, LONGEST_PAUSE_S)
        self._restart_at = time.monotonic() + self._pause_s
        return f"{ending}. It starts again in {self._pause_s} s."

    def interrupt(self) -> None:
        self._process.send_signal(signal.SIGINT)

    def finish(self) -> None:
        if self._restart_at is not None:  # its group is gone, and the id may be another's by now
            return
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_GRACE_S)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _start(self) -> None:
        self._log.parent.mkdir(exist_ok=True)
        # If `prism up` is killed outright, its children are still told to stop.
        tether = ["setpriv", "--pdeathsig", "INT"] if shutil.which("setpriv") else []
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [*tether, sys.executable, "-P", "-m", *self._module],
                cwd=self._log.parent,  # Dagster imports from its folder, and reads a `.env` in it
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._started_at = time.monotonic()
        self._restart_at = None
