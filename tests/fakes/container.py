"""Hosts like a rented pod: Docker's refusals, and the mounts that NVIDIA's runtime and Lium add."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.jail.seccomp_jail import seccomp
from harness.jail.seccomp_jail.confine import PR_CAPBSET_DROP

DOCKER_CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 27, 29, 31}
CLONE_NEWNS = 0x20000
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="the seccomp jail needs root")

# GPUs that are copies of /dev/null, a mount over a part of /proc, a small /dev/shm, and a home that
# is a mount of its own. The devices are made in a new /dev, so the real one is never touched.
POD_MOUNTS = """set -e
mount --make-rprivate /
mount -t tmpfs -o mode=755 tmpfs /dev
cd /dev
for name in null nvidia0 nvidiactl nvidia-uvm; do mknod -m 666 $name c 1 3; done
for pair in zero:5 full:7 random:8 urandom:9; do mknod -m 666 ${pair%:*} c 1 ${pair#*:}; done
mknod -m 666 tty c 5 0
ln -s /proc/self/fd fd
ln -s fd/0 stdin
mkdir shm
mount -t tmpfs -o size=64m,mode=1777 tmpfs shm
mount -t tmpfs -o mode=755 tmpfs /proc/driver
if [ -n "$1" ]; then mount --bind "$1" "$1"; fi
"""


def in_container(function, *arguments, **options):
    """Call it in a thread of its own. Docker's refusals bind that thread and all that it starts."""

    def restricted():
        for capability in set(range(64)) - DOCKER_CAPABILITIES:
            ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)
        seccomp.refuse(seccomp.NAMESPACES)
        return function(*arguments, **options)

    return _in_thread(restricted)


def on_pod(function, *arguments, home="", namespaces=False):
    """As `in_container`, among a pod's mounts. With `namespaces` nothing is refused."""

    def mounted():
        assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
        subprocess.run(["sh", "-c", POD_MOUNTS, "sh", str(home)], check=True)
        return function(*arguments) if namespaces else in_container(function, *arguments)

    return _in_thread(mounted)


def _in_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()
