"""Starts a jailed process under limits and tracing, and ends it with all that it started."""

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
from harness.jail.log import JailLog
from harness.jail.seccomp_jail.jail import REAPER_ENVIRONMENT, SECCOMP_JAILS, SeccompJail
from harness.jail.seccomp_jail.socket_broker import open_broker
from harness.jail.trace import Tracer, can_trace
from harness.jail.watch import Breach, MemoryCgroup, Watch
from harness.protocol.order import Limits
from harness.protocol.report import JailKind, Probe, Traces

LIBRARY = Path("/opt/prism")
"""The folder in a jail that holds the `harness` package, and no other part of PRISM."""
SYSTEM_PATH = "/usr/local/cuda/bin:/usr/local/bin:/usr/bin:/bin"
EXIT_WAIT_S = 60


class Jail:
    """One jailed Python process. Its files end with it, so results must leave by a socket.

    With `kind="none"` the process runs unconfined, which is for one's own code only. The
    constructor, `share` and `start` raise NoJail if the host cannot make the jail.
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
        self.kind = kind
        self._jailed = kind != "none"
        self._limits, self._hidden = limits, hidden
        self._mounts: list[Mount] = []
        self._process: subprocess.Popen[bytes] | None = None
        self._tracer: Tracer | None = None
        self._watch: Watch | None = None
        self._broker = contextlib.ExitStack()
        self._sockets: list[str] = []

        scratch.mkdir(parents=True, exist_ok=True)
        self._seccomp = SeccompJail(kind, hidden) if kind in SECCOMP_JAILS else None
        self._folder = Path(tempfile.mkdtemp(prefix="jail-", dir=scratch))
        self._cgroup = (
            MemoryCgroup.create(limits.memory_bytes) if self._jailed and use_cgroup else None
        )
        self.workdir = WORKDIR if self._jailed else self._folder
        if self._seccomp:
            self.workdir = self._seccomp.workdir
        self._library = self.share(Path(harness.__file__).parent, LIBRARY / "harness").parent
        for name, text in ETC_FILES.items():
            (self._folder / name).write_text(text)
            (self._folder / name).chmod(0o644)
            self.share(self._folder / name, Path("/etc") / name)

    @property
    def memory_guard(self) -> Literal["cgroup", "watched", "none"]:
        return "cgroup" if self._cgroup else "watched" if self._jailed else "none"

    @property
    def peak_memory_bytes(self) -> int:
        """The most memory seen in use. A shared page counts for each process that maps it."""
        return self._watch.peak_bytes if self._watch else 0

    def cpu_s(self) -> float | None:
        """Return the CPU time used so far, or None for a process that runs with no jail."""
        return self._watch.cpu_s() if self._watch else None

    def share(self, host: Path, inside: Path) -> Path:
        """Let the process read a file or folder, or reach a socket. Returns its path inside."""
        if self._seccomp and host.is_socket():
            self._sockets.append(str(host))
            return host
        if self._seccomp:
            return self._seccomp.share(host.resolve(), inside)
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

        Call it from the main thread: the jail dies with the thread that started it.
        """
        python = self._seccomp.python.executable if self._seccomp else Path(sys.executable)
        command = [str(python), "-P", "-s", "-u", "-B", *arguments]
        environment = {
            "PATH": f"{python.parent}:{SYSTEM_PATH}",
            "HOME": str(self.workdir),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(self._library),
            "PRISM_WORKDIR": str(self.workdir),
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            **(environment or {}),
        }
        devices = gpu_mounts() if gpus else []
        if self._seccomp:
            broker = self._broker.enter_context(open_broker(self._seccomp.user, self._sockets))
            pass_fds = [*pass_fds, broker]
            command = self._seccomp.confining(
                command, environment=environment, gpus=devices, limits=self._limits, broker=broker
            )
        elif self._jailed:
            command = jail_command(
                command,
                mounts=[*self._mounts, *devices],
                hidden=self._hidden,
                environment=environment,
                limits=self._limits,
            )
        if self._cgroup:
            command = self._cgroup.joining(command)
        if self._jailed and probe and can_trace():
            self._tracer = Tracer(self._folder / "trace", probe)
            command = self._tracer.tracing(command)
        if self._seccomp:
            command, environment = self._seccomp.guarding(command), REAPER_ENVIRONMENT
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
            self._watch = Watch(
                self._process.pid, self._limits, self._cgroup, self._kill, self._seccomp
            )

    def wait(self, timeout_s: float) -> int | None:
        """Return the exit status, or None if the process is still running after `timeout_s`."""
        assert self._process is not None
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_s)
        return self._process.returncode

    def breach(self) -> Breach | None:
        """Return the limit behind a failure, if any. Call it before stopping the jail."""
        return self._watch.breach() if self._watch else None

    def stop(self) -> None:
        """End every process of the jail, by killing bubblewrap or by signalling the reaper."""
        if self._process is None:
            return
        processes = []
        if self._watch:
            self._watch.end()
            processes = self._watch.processes()
        if self._seccomp:
            # Before strace goes, or the jail's next calls would fail and fill its log with errors.
            self._seccomp.kill()
        self._kill()
        if self.wait(EXIT_WAIT_S) is None:
            self._process.kill()
            self._process.wait()
        deadline = time.monotonic() + EXIT_WAIT_S
        while (processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
            time.sleep(0.01)
        self.survivors += len(processes)
        if self._tracer:
            self.traces, self._tracer = self._tracer.finish(), None

    def _kill(self) -> None:
        if self._process is not None and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                if self._seccomp:
                    self._process.terminate()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._broker.close()
        if self._seccomp:
            self._seccomp.remove()
        if self._cgroup:
            self._cgroup.remove()
        shutil.rmtree(self._folder, ignore_errors=True)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
