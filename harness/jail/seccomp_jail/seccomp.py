"""Lists the system calls that the seccomp jail refuses, and loads them as a libseccomp filter."""

import ctypes
import errno
import os
import socket
from collections.abc import Iterable
from typing import NamedTuple

LIBRARY = "libseccomp.so.2"
ALLOW, FAIL_WITH, NOTIFY = 0x7FFF0000, 0x00050000, 0x7FC00000
NOT_EQUAL, MASKED_EQUAL = 1, 7
NAMESPACE_FLAGS = (0x20000, *(1 << bit for bit in range(25, 31)))
PR_SET_DUMPABLE = 4
NEW_LISTENER, MSG_FASTOPEN = 8, 0x20000000


class Argument(ctypes.Structure):
    _fields_ = (
        *(("index", ctypes.c_uint), ("comparison", ctypes.c_int)),
        *(("first", ctypes.c_uint64), ("second", ctypes.c_uint64)),
    )


class Refusal(NamedTuple):
    call: str | int
    error: int | None = errno.EPERM
    """The errno that the call fails with, or None to leave the answer to the socket broker."""
    when: Argument | None = None


NAMESPACES = (
    *map(Refusal, ("unshare", "setns")),
    *(Refusal("clone", when=Argument(0, MASKED_EQUAL, flag, flag)) for flag in NAMESPACE_FLAGS),
    Refusal("clone3", errno.ENOSYS),  # a filter cannot read its flags; libc falls back on `clone`
)
NETWORK = (
    *(Refusal(call, None) for call in ("socket", "connect")),
    # These connect as they send.
    *(
        Refusal(call, errno.EOPNOTSUPP, Argument(index, MASKED_EQUAL, MSG_FASTOPEN, MSG_FASTOPEN))
        for call, index in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3))
    ),
    # One end of a pair of datagram sockets can send to any address.
    Refusal("socketpair", when=Argument(0, NOT_EQUAL, socket.AF_UNIX)),
    *(
        Refusal("socketpair", when=Argument(1, MASKED_EQUAL, 0xF, kind))
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW)
    ),
    # With a listener of its own, a jail could answer in place of a broker that has ended.
    Refusal("seccomp", when=Argument(1, MASKED_EQUAL, NEW_LISTENER, NEW_LISTENER)),
)
OTHER_PROCESSES = "ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp"
MOUNTS = """mount umount umount2 pivot_root chroot move_mount open_tree fsopen fsconfig fsmount
fspick mount_setattr name_to_handle_at open_by_handle_at quotactl quotactl_fd swapon swapoff"""
KERNEL = """bpf perf_event_open userfaultfd io_uring_setup io_uring_enter io_uring_register syslog
init_module finit_module delete_module kexec_load kexec_file_load reboot acct iopl ioperm
fanotify_init inotify_init inotify_init1"""
LASTING = """add_key request_key keyctl shmget shmat shmctl semget semop semtimedop semctl msgget
msgsnd msgrcv msgctl mq_open mq_unlink setxattr lsetxattr fsetxattr"""
"""Calls that make something which would outlive the jail."""
REFUSALS = (
    *NAMESPACES,
    *NETWORK,
    *map(Refusal, " ".join((OTHER_PROCESSES, MOUNTS, KERNEL, LASTING)).split()),
    # These two would hide a process's files from the watch, and reserve disk past RLIMIT_FSIZE.
    Refusal("prctl", when=Argument(0, MASKED_EQUAL, 0xFFFFFFFF, PR_SET_DUMPABLE)),
    Refusal("fallocate", errno.EOPNOTSUPP, Argument(1, NOT_EQUAL, 0)),
    # Calls newer than Linux 6.7, which have the same numbers everywhere.
    *(Refusal(number, errno.ENOSYS) for number in range(457, 512)),
)


def refuse(refusals: Iterable[Refusal]) -> list[int]:
    """Filter this thread and all that it starts, for good. A call of a foreign ABI is fatal.

    Returns the descriptor on which calls await the broker, if any are left to it.
    """
    library = ctypes.CDLL(LIBRARY)
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(ALLOW))
    is_brokered = False
    for call, error, when in refusals:
        is_brokered |= error is None
        action = NOTIFY if error is None else FAIL_WITH | error
        number = call if isinstance(call, int) else number_of(call)
        arguments = (1, ctypes.byref(when)) if when else (0, None)
        _check(library.seccomp_rule_add_array(rules, action, number, *arguments))
    if (result := library.seccomp_load(rules)) < 0 and is_brokered:
        raise OSError(
            "the jail could have no loopback: the kernel gives its filter no listener, as happens "
            "where the container's runtime holds one"
        )
    _check(result)
    listeners = [library.seccomp_notify_fd(rules)] if is_brokered else []
    library.seccomp_release(rules)
    return listeners


def number_of(call: str) -> int:
    number: int = ctypes.CDLL(LIBRARY).seccomp_syscall_resolve_name(call.encode())
    if number == -1:
        raise OSError(f"libseccomp does not know `{call}`; install 2.5.2 or later")
    return number


def _check(result: int) -> None:
    if result < 0:
        raise OSError(f"seccomp: {os.strerror(-result)}")
