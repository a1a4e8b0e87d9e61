"""A memory limit that the kernel enforces, where this process may make a control group."""

import contextlib
import os
import secrets
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path("/sys/fs/cgroup")
PREFIX = "prism-jail-"


@dataclass(frozen=True)
class Version:
    limit: str
    swap_limit: str
    swap_includes_memory: bool
    events: str


V1 = Version("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", True, "memory.oom_control")
V2 = Version("memory.max", "memory.swap.max", False, "memory.events")


@dataclass(frozen=True)
class MemoryCgroup:
    folder: Path
    version: Version

    @classmethod
    def create(cls, limit_bytes: int) -> "MemoryCgroup | None":
        """A child of this process's own group, or None where the host allows none."""
        if (found := _own_group()) is None:
            return None
        parent, version = found
        _sweep(parent)
        group = cls(parent / f"{PREFIX}{os.getpid()}-{secrets.token_hex(4)}", version)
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


def _own_group() -> tuple[Path, Version] | None:
    with contextlib.suppress(OSError):
        entries = [
            line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()
        ]
        groups = {controllers: path.lstrip("/") for _, controllers, path in entries}
        if "memory" in groups:
            return ROOT / "memory" / groups["memory"], V1
        if "" in groups:
            return ROOT / groups[""], V2
    return None


def _sweep(parent: Path) -> None:
    """Remove the empty groups of examiners that were killed."""
    for folder in parent.glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError, ValueError):
            if not psutil.pid_exists(int(folder.name.removeprefix(PREFIX).partition("-")[0])):
                folder.rmdir()
