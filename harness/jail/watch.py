"""Holds a jail's processes to their joint limits, and names the limit behind a failure.

The kernel refuses extra processes, extra disk under bubblewrap, and extra memory where the examiner
may make a control group. `Watch` polls to enforce the rest: CPU time, the seccomp jail's disk, and
memory without a control group. Watching memory is best effort: it misses a burst between two polls,
and data in a memfd that nothing has mapped.
"""

import contextlib
import os
import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from harness.jail.bubblewrap import SCRATCH_FOLDERS
from harness.jail.seccomp_jail.jail import SeccompJail
from harness.jail.seccomp_jail.world_writable import looking_as, stored_bytes
from harness.protocol.order import Limits

PERIOD_S = 0.25
MIB = 1 << 20

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_PREFIX = "prism-jail-"


@dataclass(frozen=True)
class Breach:
    reason: str
    message: str


@dataclass
class Usage:
    threads: int = 0
    cpu_s: float = 0
    resident_bytes: int = 0


class Watch:
    def __init__(
        self,
        pid: int,
        limits: Limits,
        cgroup: "MemoryCgroup | None",
        kill: Callable[[], None],
        seccomp: SeccompJail | None = None,
    ) -> None:
        self.peak_bytes = 0
        self._cpu_s = 0.0
        self._root = psutil.Process(pid)
        self._limits, self._cgroup, self._kill = limits, cgroup, kill
        self._seccomp = seccomp
        self._fatal: Breach | None = None
        self._last_seen: list[psutil.Process] = []
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._patrol, daemon=True)
        self._thread.start()

    def processes(self) -> list[psutil.Process]:
        """Return the jail's live processes, including any that briefly outlive bubblewrap."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._last_seen = self._root.children(recursive=True) or self._last_seen
        return [process for process in self._last_seen if process.is_running()]

    def cpu_s(self) -> float:
        """Return the CPU time that the jail's processes have used so far."""
        return max(self._cpu_s, _usage([self._root, *self.processes()]).cpu_s)

    def breach(self) -> Breach | None:
        """Return the limit that the jail was ended for, or that it has reached now."""
        if self._fatal:
            return self._fatal
        if self._cgroup and self._cgroup.has_killed():
            return self._out_of_memory()
        processes, limits = self.processes(), self._limits
        if _usage(processes).threads >= limits.processes:
            message = f"the jail reached its limit of {limits.processes} processes and threads"
            return Breach("process_limit", message)
        if any(used > limits.disk_bytes - MIB for used in self._scratch_bytes(processes)):
            return self._out_of_disk()
        return None

    def end(self) -> None:
        self._ended.set()
        self._thread.join()

    def _patrol(self) -> None:
        while self._fatal is None and not self._ended.wait(PERIOD_S):
            self._fatal = self._look()
        if self._fatal:
            self._kill()

    def _look(self) -> Breach | None:
        processes, limits = self.processes(), self._limits
        usage = _usage([self._root, *processes])
        self.peak_bytes = max(self.peak_bytes, usage.resident_bytes)
        self._cpu_s = max(self._cpu_s, usage.cpu_s)
        if usage.cpu_s > limits.cpu_seconds:
            return Breach("cpu_limit", f"the jail used over {limits.cpu_seconds} s of CPU time")
        stored = self._scratch_bytes(processes)
        if any(used > limits.disk_bytes + MIB for used in stored):
            return self._out_of_disk()
        if self._cgroup:
            return self._out_of_memory() if self._cgroup.has_killed() else None
        room = limits.memory_bytes - sum(stored)
        # Resident size is cheap to read, but counts a shared page once for each process.
        if usage.resident_bytes <= room:
            return None
        with looking_as(self._seccomp.user) if self._seccomp else contextlib.nullcontext():
            return self._out_of_memory() if _proportional_bytes(processes) > room else None

    def _out_of_disk(self) -> Breach:
        mebibytes = self._limits.disk_bytes // MIB
        return Breach("disk_limit", f"the jail filled its {mebibytes} MiB of disk")

    def _out_of_memory(self) -> Breach:
        mebibytes = self._limits.memory_bytes // MIB
        return Breach("memory_limit", f"the jail used over {mebibytes} MiB of memory")

    def _scratch_bytes(self, processes: Sequence[psutil.Process]) -> list[int]:
        """Return the bytes in each of the jail's file systems, seen through a process in it."""
        if self._seccomp:
            return stored_bytes(self._seccomp.user, self._seccomp.places, processes)
        for process in reversed(processes):
            with contextlib.suppress(OSError):
                folders = [Path(f"/proc/{process.pid}/root{name}") for name in SCRATCH_FOLDERS]
                if not any(map(Path.samefile, folders, SCRATCH_FOLDERS)):
                    found = map(os.statvfs, folders)
                    return [(each.f_blocks - each.f_bfree) * each.f_frsize for each in found]
        return []


def _usage(processes: Sequence[psutil.Process]) -> Usage:
    usage = Usage()
    for process in processes:
        with contextlib.suppress(psutil.Error), process.oneshot():
            usage.threads += process.num_threads()
            usage.cpu_s += sum(process.cpu_times()[:4])  # its own, and its finished children's
            usage.resident_bytes += process.memory_info().rss
    return usage


def _proportional_bytes(processes: Sequence[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            try:
                total += process.memory_full_info().pss
            except psutil.AccessDenied:
                total += process.memory_info().rss
    return total


@dataclass(frozen=True)
class CgroupVersion:
    limit: str
    swap_limit: str
    swap_includes_memory: bool
    events: str


V1 = CgroupVersion(
    "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", True, "memory.oom_control"
)
V2 = CgroupVersion("memory.max", "memory.swap.max", False, "memory.events")


@dataclass(frozen=True)
class MemoryCgroup:
    folder: Path
    version: CgroupVersion

    @classmethod
    def create(cls, limit_bytes: int) -> "MemoryCgroup | None":
        """Make a child of this process's control group, or return None if the host forbids it."""
        if (found := _own_group()) is None:
            return None
        parent, version = found
        _sweep(parent)
        group = cls(parent / f"{CGROUP_PREFIX}{os.getpid()}-{secrets.token_hex(4)}", version)
        try:
            group.folder.mkdir()
            with (group.folder / version.limit).open("r+") as limit:
                limit.write(str(limit_bytes))
        except OSError:
            group.remove()
            return None
        with contextlib.suppress(OSError):  # not every kernel accounts for swap
            swap = limit_bytes if version.swap_includes_memory else 0
            (group.folder / version.swap_limit).write_text(str(swap))
        return group

    def joining(self, command: list[str]) -> list[str]:
        """Wrap a command so that it is in the group before it runs."""
        script = 'echo $$ > "$0" && exec "$@"'
        return ["/bin/sh", "-c", script, str(self.folder / "cgroup.procs"), *command]

    def has_killed(self) -> bool:
        lines = (self.folder / self.version.events).read_text().splitlines()
        return any(line.startswith("oom_kill ") and line != "oom_kill 0" for line in lines)

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self.folder.rmdir()


def _own_group() -> tuple[Path, CgroupVersion] | None:
    with contextlib.suppress(OSError):
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        entries = [line.split(":", 2) for line in lines]
        groups = {controllers: path.lstrip("/") for _, controllers, path in entries}
        if "memory" in groups:
            return CGROUP_ROOT / "memory" / groups["memory"], V1
        if "" in groups:
            return CGROUP_ROOT / groups[""], V2
    return None


def _sweep(parent: Path) -> None:
    """Remove the empty groups of examiners that were killed."""
    for folder in parent.glob(f"{CGROUP_PREFIX}*"):
        with contextlib.suppress(OSError, ValueError):
            examiner = int(folder.name.removeprefix(CGROUP_PREFIX).partition("-")[0])
            if not psutil.pid_exists(examiner):
                folder.rmdir()
