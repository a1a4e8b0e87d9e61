"""Runs as root outside a seccomp jail, and removes all of it when the jail or the examiner ends.

python -m harness.jail.seccomp_jail.reaper EXAMINER_PID USER PLACES_JSON COMMAND ...
"""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
AWAITED = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
JAILS_ROOT = Path("/var/tmp")
PREFIX = "prism-jail-"


def jail_folder(user: int) -> Path:
    return JAILS_ROOT / f"{PREFIX}{user}"


def belongings(user: int, places: Iterable[str]) -> list[str]:
    """Return the paths that the user owns in the world-writable folders `places`."""
    found = []
    for place in places:
        with contextlib.suppress(FileNotFoundError), os.scandir(place) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if entry.stat(follow_symlinks=False).st_uid == user:
                        found.append(entry.path)
    return found


def clear(user: int, places: Iterable[str]) -> None:
    """Delete the user's files. The jail's folder goes last, because it reserves the user id."""
    for paths in (belongings(user, places), [str(jail_folder(user))]):
        # Unlike `shutil.rmtree`, `rm` copes with any depth.
        command = ["xargs", "-0", "rm", "-rf", "--one-file-system", "--"]
        listing = b"\0".join(map(os.fsencode, paths))
        subprocess.run(command, input=listing, env={"PATH": os.defpath}, check=True)


def main(examiner: str, user: str, places: str, *command: str) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    if libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        sys.exit("confine: this kernel cannot hand a jail's orphans to its reaper")
    try:
        if os.getppid() != int(examiner):
            return 1
        child = os.posix_spawn(command[0], command, os.environ, setsigmask=(), setsid=True)
        os.closerange(3, 1 << 20)  # or the examiner would not see the jail hang up
        return _wait_for(child)
    finally:
        _end_descendants()
        clear(int(user), json.loads(places))


def _wait_for(child: int) -> int:
    while signal.sigwait(AWAITED) == signal.SIGCHLD:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
    return 128 + signal.SIGKILL


def _end_descendants() -> None:
    """Kill every descendant. Orphans become this process's children, so all are found.

    None is reaped until the end, so no id is reused and each still counts towards the process
    limit: a jail cannot fork its way ahead.
    """
    ended: set[int] = set()
    while living := _children() - ended:
        for pid in living:
            os.kill(pid, signal.SIGKILL)
        for pid in living:
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        ended |= living
    for pid in ended:
        os.waitpid(pid, 0)


def _children() -> set[int]:
    found = set()
    for stat in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            if int((stat / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.add(int(stat.name))
    return found


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
