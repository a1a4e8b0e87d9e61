"""One jailed process: started with a private work folder, and ended with all that it started."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import psutil

import harness
from harness.jail.bubblewrap import ETC_FILES, NOBODY, Mount, jail_command
from harness.jail.log import JailLog
from harness.protocol.order import JailKind, Limits

WORKDIR = Path("/tmp/prism_eval")
LIBRARY = Path("/opt/prism")
"""Holds the `harness` package, and nothing else of ours."""


class Jail:
    """With `kind="none"` the same process runs unconfined, for one's own code only."""

    def __init__(
        self, *, kind: JailKind, limits: Limits, scratch: Path, hidden: Sequence[Path] = ()
    ) -> None:
        self._kind = kind
        self._limits = limits
        self._hidden = hidden
        scratch.mkdir(parents=True, exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix="jail-", dir=scratch))
        self._mounts: list[Mount] = []
        self._process: subprocess.Popen[bytes] | None = None
        self.log: JailLog | None = None

        work = self._folder / "work"
        work.mkdir()
        if kind != "none" and os.geteuid() == 0:
            os.chown(work, NOBODY, NOBODY)
        self.workdir = self.share(work, WORKDIR, writable=True)
        self._library = self.share(Path(harness.__file__).parent, LIBRARY / "harness").parent
        for name, text in ETC_FILES.items():
            (self._folder / name).write_text(text)
            (self._folder / name).chmod(0o644)
            self.share(self._folder / name, Path("/etc") / name)

    def share(self, host: Path, inside: Path, *, writable: bool = False) -> Path:
        """Show a file or folder to the process, and return the path that it will see."""
        self._mounts.append(Mount(host.resolve(), inside, writable))
        return host.resolve() if self._kind == "none" else inside

    def start(
        self,
        arguments: Sequence[str],
        *,
        environment: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        """Run Python with `arguments`. Raises NoJail if a program that the jail needs is absent."""
        command = [sys.executable, "-P", "-s", "-u", "-B", *arguments]
        environment = {
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.workdir),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(self._library),
            "PRISM_WORKDIR": str(self.workdir),
            **(environment or {}),
        }
        if self._kind == "bubblewrap":
            command = jail_command(
                command,
                mounts=self._mounts,
                hidden=self._hidden,
                workdir=self.workdir,
                environment=environment,
                limits=self._limits,
            )
        self._process = subprocess.Popen(
            command,
            cwd=self._folder / "work",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=pass_fds,
            start_new_session=True,
        )
        assert self._process.stdout is not None
        self.log = JailLog(self._process.stdout, limit_bytes=self._limits.log_bytes)

    def wait(self, timeout_s: float) -> int | None:
        """The exit status, or None if the process is still running after `timeout_s`."""
        assert self._process is not None
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_s)
        return self._process.returncode

    def stop(self) -> None:
        """Killing bubblewrap ends its process namespace, and with that everything inside."""
        if self._process is None or self._process.poll() is not None:
            return
        try:
            inmates = psutil.Process(self._process.pid).children(recursive=True)
        except psutil.NoSuchProcess:
            inmates = []
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        psutil.wait_procs(inmates, timeout=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self._folder, ignore_errors=True)
