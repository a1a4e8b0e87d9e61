"""How to mend a host."""

BUBBLEWRAP = (
    "Install bubblewrap 0.8 or later, and util-linux: `apt-get install bubblewrap util-linux` on "
    "Debian 12, Ubuntu 24.04 or later. The jail needs Linux."
)
NAMESPACES = (
    "Allow unprivileged user namespaces: `sysctl user.max_user_namespaces=15000` and, where it "
    "exists, `sysctl kernel.unprivileged_userns_clone=1`. Ubuntu 24.04 restricts them with "
    "AppArmor: give bwrap a profile that allows `userns`, or set "
    "`kernel.apparmor_restrict_unprivileged_userns=0`. A container's seccomp and AppArmor "
    "profiles must allow namespaces and mounts; with Docker, pass `--security-opt` for each of "
    "`seccomp=unconfined`, `apparmor=unconfined` and `systempaths=unconfined`, and run as a user "
    "who is not root or add `--cap-add SYS_ADMIN`."
)
PYTHON = (
    "Install PRISM with its [train] extra in a virtual environment that every user can read. "
    "The jail sees no `pip install --user` and no PYTHONPATH."
)
ISOLATION = (
    "Use the distribution's own bubblewrap, not setuid and not wrapped, on an ordinary Linux "
    "kernel. Run no miner code here until this passes."
)
LIMITS = (
    "Limits need an ordinary Linux kernel, 5.14 or later, and a /proc in which this user can "
    "inspect the jail's processes. As root in a container, add `--cap-add SYS_PTRACE`."
)
TRACING = (
    "Install strace 5.3 or later (`apt-get install strace`) and allow ptrace: "
    "`kernel.yama.ptrace_scope` at most 1, and `--cap-add SYS_PTRACE` in a container."
)
TORCH = (
    f"{PYTHON} For GPUs, install a CUDA build of torch that suits the driver, and let every user "
    "read and write /dev/nvidia*."
)
SECOND = (
    "The second jail needs root with CAP_SETUID, CAP_SETGID, CAP_CHOWN, CAP_DAC_OVERRIDE, "
    "CAP_FOWNER and CAP_KILL, libseccomp 2.5.2 or later (`apt-get install libseccomp2`), and a "
    "/var/tmp that programs may run from. Its loopback needs Linux 5.14 or later, "
    "`kernel.yama.ptrace_scope` at most 1, and no other seccomp listener above it. "
    "Without Landlock, no secret may be readable by all "
    "users and no file writable by them."
)


def for_failed_start(complaint: str) -> str:
    if any(sign in complaint for sign in ("is not installed", "Unknown option", "needs Linux")):
        return BUBBLEWRAP
    return NAMESPACES if complaint.startswith(("bwrap:", "setpriv:", "unshare:")) else PYTHON
