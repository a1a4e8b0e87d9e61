"""One jailed process: started with limits and traces, and ended with all that it started."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

import psutil

import harness
from harness.jail.bubblewrap import ETC_FILES, WORKDIR, Mount, gpu_mounts, jail_command
from harness.jail.cgroup import MemoryCgroup
from harness.jail.log import JailLog
from harness.jail.trace import Tracer, can_trace
from harness.jail.watch import Breach, Watch
from harness.protocol.order import JailKind, Limits
from harness.protocol.proof import Probe, Traces

LIBRARY = Path("/opt/prism")
"""Holds the `harness` package, and nothing else of ours."""
SYSTEM_PATH = "/usr/local/cuda/bin:/usr/local/bin:/usr/bin:/bin"
EXIT_WAIT_S = 60


class Jail:
    """All that it can write lives in memory and ends with it; results leave by a socket.

    With `kind="none"` the same process runs unconfined, which is for one's own code only.
    """

    def __init__(
        self,
        *,
        kind: JailKind,
        limits: Limits,
        scratch: Path,
        hidden: Sequence[Path] = (),
        use_cgroup: bool = True,
    ) -> None:
        self.log: JailLog | None = None
        self.traces: Traces | None = None
        """Set once the jail has stopped, if it was traced."""
        self.survivors = 0
        self._jailed = kind != "none"
        self._limits, self._hidden = limits, hidden
        self._mounts: list[Mount] = []
        self._process: subprocess.Popen[bytes] | None = None
        self._tracer: Tracer | None = None
        self._watch: Watch | None = None

        scratch.mkdir(parents=True, exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix="jail-", dir=scratch))
        self._cgroup = (
            MemoryCgroup.create(limits.memory_bytes) if self._jailed and use_cgroup else None
        )
        self.workdir = WORKDIR if self._jailed else self._folder
        self._library = self.share(Path(harness.__file__).parent, LIBRARY / "harness").parent
        for name, text in ETC_FILES.items():
            (self._folder / name).write_text(text)
            (self._folder / name).chmod(0o644)
            self.share(self._folder / name, Path("/etc") / name)

    @property
    def memory_guard(self) -> Literal["cgroup", "watched", "none"]:
        return "cgroup" if self._cgroup else "watched" if self._jailed else "none"

    def share(self, host: Path, inside: Path) -> Path:
        """Let the process read a file or folder, and return the path that it will see."""
        self._mounts.append(Mount(host.resolve(), inside))
        return inside if self._jailed else host.resolve()

    def start(
        self,
        arguments: Sequence[str],
        *,
        environment: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
        probe: Probe | None = None,
        gpus: bool = False,
    ) -> None:
        """Run Python with `arguments`, traced if there is a probe to look for.

        Raises NoJail if a program that the jail needs is absent. Call it from the main thread:
        the jail dies with the thread that started it.
        """
        command = [sys.executable, "-P", "-s", "-u", "-B", *arguments]
        environment = {
            "PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}",
            "HOME": str(self.workdir),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(self._library),
            "PRISM_WORKDIR": str(self.workdir),
            **(environment or {}),
        }
        if self._jailed:
            command = jail_command(
                command,
                mounts=[*self._mounts, *(gpu_mounts() if gpus else [])],
                hidden=self._hidden,
                environment=environment,
                limits=self._limits,
            )
            if self._cgroup:
                command = self._cgroup.joining(command)
            if probe and can_trace():
                self._tracer = Tracer(self._folder / "trace", probe)
                command = self._tracer.tracing(command)
        self._process = subprocess.Popen(
            command,
            cwd=self._folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=pass_fds,
            start_new_session=True,
        )
        assert self._process.stdout is not None
        self.log = JailLog(self._process.stdout, limit_bytes=self._limits.log_bytes)
        if self._jailed:
            self._watch = Watch(self._process.pid, self._limits, self._cgroup, self._kill)

    def wait(self, timeout_s: float) -> int | None:
        """The exit status, or None if the process is still running after `timeout_s`."""
        assert self._process is not None
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_s)
        return self._process.returncode

    def breach(self) -> Breach | None:
        """The limit behind a failure, if there is one. Ask before stopping the jail."""
        return self._watch.breach() if self._watch else None

    def stop(self) -> None:
        """Killing bubblewrap ends its process namespace, and with that everything inside."""
        if self._process is None:
            return
        inmates = []
        if self._watch:
            self._watch.end()
            inmates = self._watch.processes()
        self._kill()
        self._process.wait()
        deadline = time.monotonic() + EXIT_WAIT_S
        while (inmates := list(filter(_is_alive, inmates))) and time.monotonic() < deadline:
            time.sleep(0.01)
        self.survivors += len(inmates)
        if self._tracer:
            self.traces, self._tracer = self._tracer.finish(), None

    def _kill(self) -> None:
        if self._process is not None and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._cgroup:
            self._cgroup.remove()
        shutil.rmtree(self._folder, ignore_errors=True)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
