"""Finds and measures the world-writable folders, which a seccomp jail shares with its host."""

import contextlib
import ctypes
import functools
import os
import stat
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from harness.jail.bubblewrap import NoJail, find_program
from harness.jail.seccomp_jail.reaper import belongings, jail_folder

USERS = range(50_000, 60_000)
"""The user ids for jails. They are below 65,536, which is all that some containers have."""
SHARED_MEMORY = "/dev/shm"
BLOCK_BYTES = 512
LEAST_FILE_BYTES = 1024


def find_places(root: str) -> list[str]:
    """Return the folders beneath `root` in which a jail could leave a file, to be swept later.

    Raises NoJail if a jail could change another user's file, since no sweep undoes that.
    """
    command = [
        *(find_program("find", "findutils"), root, "(", "-path", "/proc", "-o", "-path", "/sys"),
        *("-o", "-uid", f"+{USERS.start - 1}", "-uid", f"-{USERS.stop}"),
        *("-o", "-type", "d", "!", "-perm", "-o=x", ")", "-prune"),
        *("-o", "-type", "d,f,p", "-perm", "-o=w", "-print0"),
    ]
    places = []
    for path in subprocess.run(command, capture_output=True).stdout.split(b"\0")[:-1]:
        with contextlib.suppress(FileNotFoundError):
            name = os.fsdecode(path)
            if os.statvfs(name).f_flag & os.ST_RDONLY:
                continue
            mode = os.lstat(name).st_mode
            if not (stat.S_ISDIR(mode) and mode & stat.S_ISVTX):
                raise NoJail(f"any user can change {name}; close it with `chmod o-w`")
            places.append(name)
    return places


@functools.cache
def all_places() -> list[str]:
    """Return every such folder of the host. It is cached: no jail adds a folder that lasts."""
    return find_places("/")


def stored_bytes(
    user: int, places: Sequence[str], processes: Sequence[psutil.Process]
) -> list[int]:
    """Return the user's bytes on disk and in shared memory, open but deleted files included."""
    used = {"disk": 0, "memory": 0}
    paths = [str(jail_folder(user) / "tmp"), *belongings(user, places)]
    for start in range(0, len(paths), 200):
        command = [find_program("find", "findutils"), *paths[start : start + 200]]
        listing = subprocess.run([*command, "-printf", r"%b %H\0"], capture_output=True).stdout
        for line in listing.split(b"\0")[:-1]:
            blocks, _, top = os.fsdecode(line).partition(" ")
            where = "memory" if top.startswith(SHARED_MEMORY) else "disk"
            used[where] += max(int(blocks) * BLOCK_BYTES, LEAST_FILE_BYTES)
    with looking_as(user):
        nameless = {(each.st_dev, each.st_ino): each for each in _nameless(processes)}
    memory = Path(SHARED_MEMORY).stat().st_dev
    for file in nameless.values():
        used["memory" if file.st_dev == memory else "disk"] += file.st_blocks * BLOCK_BYTES
    return list(used.values())


def _nameless(processes: Sequence[psutil.Process]) -> Iterator[os.stat_result]:
    for process in processes:
        with contextlib.suppress(OSError):
            for link in list(Path(f"/proc/{process.pid}/fd").iterdir()):
                with contextlib.suppress(OSError):
                    if (file := link.stat()).st_nlink == 0:
                        yield file


@contextlib.contextmanager
def looking_as(user: int) -> Iterator[None]:
    """Access files as `user` in this thread: root in a container may not inspect other users."""
    libc = ctypes.CDLL(None)
    group, owner = libc.setfsgid(user), libc.setfsuid(user)
    try:
        yield
    finally:
        libc.setfsuid(owner)
        libc.setfsgid(group)
