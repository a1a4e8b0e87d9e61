"""The bubblewrap command line of a jail.

The jail has its own user, process, network, IPC and host-name namespaces, no capability, and a
read-only view of the system folders and of this Python. It shares the host's kernel, and its
GPU driver where there is one: a flaw in either is outside what a jail can contain.
"""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.pod import NotReady, hardware
from harness.protocol.order import Limits

NOBODY = 65534
WORKDIR = Path("/tmp/prism_eval")
SCRATCH_FOLDERS = ("/tmp", "/dev/shm")
"""The only folders that a jail can write to. Each is a tmpfs, whose size the kernel enforces."""
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
SYSTEM_EXTRAS = ("/etc/ld.so.cache", "/etc/alternatives", "/sys/devices/system/cpu")
BUSES = [Path("/sys", name) for name in ("bus", "class", "devices", "module")]
CPU_SLACK_S = 10
"""The kernel's CPU limit comes this much later than the watch's, which can name the cause."""
ETC_FILES = {
    "passwd": f"nobody:x:{NOBODY}:{NOBODY}::/tmp:/bin/sh\n",
    "hosts": "127.0.0.1 localhost jail\n",
}


class NoJail(Exception):
    """This host cannot make a jail."""


@dataclass(frozen=True)
class Mount:
    host: Path
    inside: Path
    device: bool = False


def jail_command(
    command: Sequence[str],
    *,
    mounts: Sequence[Mount],
    hidden: Iterable[Path],
    environment: Mapping[str, str],
    limits: Limits,
) -> list[str]:
    """Wrap `command` so that it runs jailed, as a real user who is not root."""
    bwrap, prlimit = find_program("bwrap", "bubblewrap"), find_program("prlimit", "util-linux")
    system = _system_mounts()
    mounts = [*system, *mounts]
    blanks = _blank(hidden, system)
    tmpfs = ["--perms", "1777", "--size", str(limits.disk_bytes), "--tmpfs"]
    scratch = [word for folder in SCRATCH_FOLDERS for word in (*tmpfs, folder)]
    cpu_s = limits.cpu_seconds + CPU_SLACK_S
    rlimits = [f"--nproc={limits.processes}", f"--cpu={cpu_s}", "--core=0"]

    def inner(visible: Sequence[Mount], blanks: Sequence[str] = ()) -> list[str]:
        return [
            *(bwrap, "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
            *("--uid", str(NOBODY), "--gid", str(NOBODY), "--hostname", "jail"),
            *("--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"),
            *("--die-with-parent", "--new-session", "--clearenv"),
            *(word for pair in environment.items() for word in ("--setenv", *pair)),
            *("--proc", "/proc", "--dev", "/dev", *scratch, "--dir", str(WORKDIR)),
            *_bind(visible),
            *blanks,
            *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", str(WORKDIR)),
            *(prlimit, *rlimits, *command),
        ]

    if os.geteuid() != 0:
        return inner(mounts, blanks)
    # Root stays root outside its user namespace, and so escapes the process limit. An outer
    # stage lays out the same files and becomes the real user `nobody`, who then makes the jail.
    # NVIDIA's runtime mounts over a part of /proc, and the kernel then lets no user mount
    # another. A fresh one, in a mount namespace of our own, has nothing over it.
    return [
        *(find_program("unshare", "util-linux"), "--mount", "--mount-proc"),
        *(bwrap, "--die-with-parent", "--unshare-pid", "--bind", "/proc", "/proc"),
        *("--dev", "/dev", "--dir", "/tmp", *_bind(mounts), *blanks, "--cap-drop", "ALL"),
        *("--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SETPCAP"),
        *(find_program("setpriv", "util-linux"), "--reuid", str(NOBODY), "--regid", str(NOBODY)),
        *("--clear-groups", "--bounding-set=-all", "--inh-caps=-all", "--no-new-privs"),
        *inner([Mount(mount.inside, mount.inside, mount.device) for mount in mounts]),
    ]


def gpu_mounts() -> list[Mount]:
    """Return NVIDIA's device files, and the buses in `/sys` that its driver and NCCL need."""
    with contextlib.suppress(NotReady):
        hardware.start_driver()
    devices = [Mount(path, path, device=True) for path in sorted(Path("/dev").glob("nvidia*"))]
    return [*devices, *(Mount(path, path) for path in BUSES if devices and path.exists())]


def gpu_environment() -> dict[str, str]:
    """Return the only variables of the host that a jail with GPUs needs."""
    names = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH")
    return {name: os.environ[name] for name in names if name in os.environ}


def find_program(program: str, package: str) -> str:
    """Find a program in the system folders, which are all that root's outer stage can see."""
    if path := shutil.which(program, path="/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin"):
        return path
    raise NoJail(f"`{program}` is not installed; on Debian or Ubuntu: apt-get install {package}")


def _system_mounts() -> list[Mount]:
    interpreter = Path(sys.executable).resolve().parent.parent
    candidates = (*SYSTEM_FOLDERS, *SYSTEM_EXTRAS, sys.base_prefix, sys.prefix, str(interpreter))
    kept: list[Path] = []
    for path in map(Path, candidates):
        if path.exists() and not any(path.is_relative_to(other) for other in kept):
            kept.append(path)
    return [Mount(path, path) for path in kept]


def _bind(mounts: Sequence[Mount]) -> list[str]:
    arguments: list[str] = []
    for mount in mounts:
        # A parent that bubblewrap makes by itself has mode 0700, closed to the jail's user.
        for parent in reversed(mount.inside.parents[:-1]):
            arguments += ["--dir", str(parent)]
        flag = "--dev-bind" if mount.device else "--ro-bind"
        arguments += [flag, str(mount.host), str(mount.inside)]
    return arguments


def _blank(hidden: Iterable[Path], mounts: Sequence[Mount]) -> list[str]:
    """Return arguments that cover each hidden path, wherever one of the mounts would show it."""
    arguments: list[str] = []
    covered: list[Path] = []
    for path in sorted(path.resolve() for path in hidden if path.exists()):
        if any(path.is_relative_to(folder) for folder in covered):
            continue
        for mount in mounts:
            if path.is_relative_to(mount.host.resolve()):
                covered.append(path)
                inside = str(mount.inside / path.relative_to(mount.host.resolve()))
                folder = ["--tmpfs", inside, "--remount-ro", inside]
                arguments += folder if path.is_dir() else ["--ro-bind", "/dev/null", inside]
    return arguments
