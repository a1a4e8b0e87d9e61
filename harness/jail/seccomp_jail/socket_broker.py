"""Gives the seccomp jail a loopback of its own, on a host that allows no network namespace.

The jail's filter hands each `socket` and `connect` call to this broker, which runs in the
examiner. A TCP socket is made here and tied to the loopback device, which the jail has no right
to undo, so nothing outside the host can reach a listener of the jail's. A connection is made here
too, and only to a listener that the jail's own user holds. It then takes the place of the jail's
socket. The kernel never reads an address from the jail's memory, so a second thread gains nothing
by changing the address after the check.

Options that were set on a socket before `connect` are lost with it, except for non-blocking mode.
Ports are shared with the host, so two jails that run at once cannot listen on the same one.
"""

import contextlib
import errno
import fcntl
import os
import re
import select
import socket
import stat
import struct
import sys
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from harness.jail.seccomp_jail import seccomp
from harness.jail.seccomp_jail.world_writable import looking_as

# From linux/seccomp.h.
RECEIVE, REPLY, ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
NOTICE, ANSWER, DESCRIPTOR = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI"), struct.Struct("Q4I")
LET_THROUGH, REPLACING, AS_RESULT = 1, 1, 2

SOCKET_TYPE_MASK = 0xF
MAX_ADDRESS_BYTES = 110
LISTENING = "0A"
CONNECT_S = 5


class Call(NamedTuple):
    """A system call at which a thread of the jail is waiting."""

    id: int
    thread: int
    number: int
    arguments: list[int]


@contextlib.contextmanager
def open_broker(user: int, shared_sockets: Collection[str]) -> Iterator[int]:
    """Serve one jail until its last process ends. It may also reach the Unix `shared_sockets`.

    Yields the descriptor on which `confine` is to send its filter's listener.
    """
    ours, theirs = socket.socketpair()

    def serve() -> None:
        with ours:
            _, listeners, _, _ = socket.recv_fds(ours, 1, 1)
        for listener in listeners:
            with contextlib.closing(_Broker(listener, user, shared_sockets)) as broker:
                broker.serve()

    threading.Thread(target=serve, daemon=True).start()
    with theirs:
        yield theirs.fileno()


class _Broker:
    def __init__(self, listener: int, user: int, shared_sockets: Collection[str]) -> None:
        self._listener, self._user, self._shared_sockets = listener, user, shared_sockets
        self._handlers = {
            seccomp.number_of("socket"): self._open,
            seccomp.number_of("connect"): self._connect,
        }

    def close(self) -> None:
        os.close(self._listener)

    def serve(self) -> None:
        waiting = select.poll()
        waiting.register(self._listener, select.POLLIN)
        while waiting.poll()[0][1] & select.POLLIN:
            with contextlib.suppress(OSError):  # the caller was interrupted, or has ended
                fcntl.ioctl(self._listener, RECEIVE, notice := bytearray(NOTICE.size))
                id, thread, _, number, _, _, *arguments = NOTICE.unpack(notice)
                call = Call(id, thread, number, arguments)
                try:
                    self._handlers[number](call)
                except OSError as error:
                    self._reply(call, error=error.errno or errno.ETIMEDOUT)
                except (OverflowError, struct.error):
                    self._reply(call, error=errno.EINVAL)

    def _open(self, call: Call) -> None:
        family, flags, protocol = (argument & 0xFFFFFFFF for argument in call.arguments[:3])
        match family, flags & SOCKET_TYPE_MASK, protocol:
            # CUDA listens on a Unix socket, and gloo lists the interfaces over netlink.
            case (socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_SEQPACKET, _) | (
                socket.AF_NETLINK,
                socket.SOCK_RAW,
                socket.NETLINK_ROUTE,
            ):
                self._reply(call, flags=LET_THROUGH)
            case socket.AF_INET, socket.SOCK_STREAM, 0 | socket.IPPROTO_TCP:
                with self._tcp_socket() as made:
                    self._hand_over(call, made, flags)
            case _:  # as on a host with no IPv6, which programs expect
                raise OSError(errno.EAFNOSUPPORT, "not in this jail")

    def _connect(self, call: Call) -> None:
        descriptor, pointer, size = call.arguments[0] & 0xFFFFFFFF, *call.arguments[1:3]
        process = Path("/proc", str(call.thread))
        with looking_as(self._user), (process / "mem").open("rb", buffering=0) as memory:
            address = os.pread(memory.fileno(), min(size, MAX_ADDRESS_BYTES), pointer)
            (flags,) = re.findall(
                r"^flags:\s+(\d+)", (process / f"fdinfo/{descriptor}").read_text(), re.MULTILINE
            )
        family = int.from_bytes(address[:2], sys.byteorder)
        if family not in (socket.AF_INET, socket.AF_UNIX):
            raise OSError(errno.EAFNOSUPPORT, "not in this jail")
        is_tcp = family == socket.AF_INET
        with self._tcp_socket() if is_tcp else socket.socket(socket.AF_UNIX) as made:
            made.settimeout(CONNECT_S)
            if is_tcp:
                self._connect_tcp(made, *struct.unpack_from("!H4s", address, 2))
            else:
                self._connect_unix(made, process, os.fsdecode(address[2:].partition(b"\0")[0]))
            self._hand_over(call, made, int(flags, 8), replacing=descriptor)
        self._reply(call)

    def _connect_tcp(self, made: socket.socket, port: int, host: bytes) -> None:
        """Connect to a listener of the jail's. Any address but a loopback one means 127.0.0.1."""
        before = _listeners(port)
        if set(before.values()) == {self._user}:
            made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            made.connect((socket.inet_ntoa(host) if host[0] == 127 else "127.0.0.1", port))
            if _listeners(port).items() <= before.items():  # no other took the port meanwhile
                return
        raise OSError(errno.ECONNREFUSED, "the jail has no listener there")

    def _connect_unix(self, made: socket.socket, process: Path, path: str) -> None:
        """Connect to a shared socket or the jail's own. An abstract name is empty, so refused."""
        if path in self._shared_sockets:
            made.connect(path)
            return
        with looking_as(self._user):
            found = os.open(process / "cwd" / path, os.O_PATH)
        try:
            status = os.fstat(found)
            if not stat.S_ISSOCK(status.st_mode) or status.st_uid != self._user:
                raise OSError(errno.ECONNREFUSED, "the jail has no listener there")
            made.connect(f"/proc/self/fd/{found}")
        finally:
            os.close(found)

    def _tcp_socket(self) -> socket.socket:
        with looking_as(self._user):  # which makes it the user's in the kernel's tables
            made = socket.socket(socket.AF_INET)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        return made

    def _hand_over(
        self, call: Call, made: socket.socket, flags: int, *, replacing: int | None = None
    ) -> None:
        """Put `made` in place of one of the jail's descriptors, or make it the call's result."""
        made.setblocking(not flags & os.O_NONBLOCK)
        how = AS_RESULT if replacing is None else REPLACING
        request = DESCRIPTOR.pack(call.id, how, made.fileno(), replacing or 0, flags & os.O_CLOEXEC)
        fcntl.ioctl(self._listener, ADD_DESCRIPTOR, request)

    def _reply(self, call: Call, *, error: int = 0, flags: int = 0) -> None:
        fcntl.ioctl(self._listener, REPLY, ANSWER.pack(call.id, 0, -error, flags))


def _listeners(port: int) -> dict[str, int]:
    """Return the user of each socket that listens on a TCP port, by the socket's inode."""
    tables = (path.read_text() for path in Path("/proc/net").glob("tcp*"))
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    return {
        row[9]: int(row[7])
        for row in rows
        if row[3] == LISTENING and row[1].endswith(f":{port:04X}")
    }
