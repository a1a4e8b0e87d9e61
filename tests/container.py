"""Refuses what Docker refuses by default: namespaces, and most of root's capabilities."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.jail import seccomp
from harness.jail.confine import PR_CAPBSET_DROP

DOCKER_CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 27, 29, 31}
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="the second jail needs root")


def in_container(function, *arguments, **options):
    """Call it in a thread of its own. The refusals bind that thread and all that it starts."""

    def restricted():
        for capability in set(range(64)) - DOCKER_CAPABILITIES:
            ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)
        seccomp.refuse(seccomp.NAMESPACES)
        return function(*arguments, **options)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(restricted).result()
