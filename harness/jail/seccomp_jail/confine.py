"""Becomes the seccomp jail's user, checks that it is confined, and runs the jail's program.

The reaper starts it as root: python -m harness.jail.seccomp_jail.confine TERMS_FILE
"""

import ctypes
import json
import os
import resource
import socket
import sys
from pathlib import Path
from typing import TypedDict

from harness.jail.seccomp_jail import landlock, seccomp

PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 24, 38


class Terms(TypedDict):
    user: int
    command: list[str]
    environment: dict[str, str]
    workdir: str
    rlimits: list[tuple[int, int]]
    grants: list[tuple[str, int]] | None
    """The paths and rights that Landlock allows, or None without Landlock."""
    secrets: list[str]
    """Files that must not open, and folders that must not be entered."""
    broker: int
    """The descriptor on which the socket broker waits for the filter's listener."""


def confine(terms: Terms) -> None:
    libc, user = ctypes.CDLL(None), terms["user"]
    for limit, wanted in terms["rlimits"]:
        ceiling = resource.getrlimit(limit)[1]
        value = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        resource.setrlimit(limit, (value, value))
    libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    if terms["grants"] is not None:
        landlock.restrict(terms["grants"])
    for capability in range(64):
        libc.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)
    with socket.socket(fileno=terms["broker"]) as broker:
        for listener in seccomp.refuse(seccomp.REFUSALS):
            socket.send_fds(broker, [b"."], [listener])
            os.close(listener)
    os.setgroups([])
    os.setresgid(user, user, user)
    os.setresuid(user, user, user)
    if "CapPrm:\t0000000000000000" not in Path("/proc/self/status").read_text():
        raise OSError("the jail's user kept capabilities")
    os.umask(0o077)
    os.chdir(terms["workdir"])
    for secret in terms["secrets"]:
        if _is_open(secret):
            raise OSError(f"any user can read {secret}; close it to others with `chmod o-rwx`")


def _is_open(path: str) -> bool:
    try:
        if Path(path).is_dir():
            return os.access(path, os.X_OK) or os.access(path, os.R_OK)
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except (PermissionError, FileNotFoundError):
        return False
    return True


def main(path: str) -> None:
    terms: Terms = json.loads(Path(path).read_bytes())
    try:
        confine(terms)
        os.execve(terms["command"][0], terms["command"], terms["environment"])
    except OSError as error:
        sys.exit(f"confine: {error}")


if __name__ == "__main__":
    main(sys.argv[1])
