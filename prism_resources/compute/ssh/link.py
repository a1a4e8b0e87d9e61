"""One SSH connection, on which nothing can wait for ever."""

import contextlib
import io
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, BinaryIO

import paramiko

from prism_core.errors import OperatorFault
from prism_resources.compute.ssh import keys

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

CONNECT_S = 10
SILENCE_S = 120
MIN_BYTES_PER_S = 32 << 10
"""Each byte moved buys time at this rate, so a host cannot hold us with a trickle."""
SLICE = 256 << 10
"""paramiko copies the rest of a buffer for each packet that it sends."""
MARK = b"prism-reply\n"
"""Whatever comes before it was printed by the host's login scripts."""
MAX_GREETING_BYTES = 64 << 10
LINK_ERRORS = (paramiko.SSHException, OSError, EOFError)

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # it logs what it also raises


@dataclass(frozen=True)
class Address:
    user: str
    host: str
    port: int = 22

    def __str__(self) -> str:
        return f"{self.user}@{self.host}:{self.port}"


class _Watchdog(threading.Thread):
    """Cuts the socket when time is up: several of paramiko's waits take no timeout."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(daemon=True)
        self.deadline = time.monotonic() + CONNECT_S
        self.has_fired = False
        self.dismissed = threading.Event()
        self._connection = connection

    def credit(self, moved_bytes: int) -> None:
        earned = self.deadline + moved_bytes / MIN_BYTES_PER_S
        self.deadline = min(earned, time.monotonic() + SILENCE_S)

    def run(self) -> None:
        while not self.dismissed.wait(0.25):
            if time.monotonic() > self.deadline:
                self.has_fired = True
                with contextlib.suppress(OSError):
                    self._connection.shutdown(socket.SHUT_RDWR)
                return


class _Pipe(io.RawIOBase):
    """A command's standard input and output."""

    def __init__(self, channel: paramiko.Channel, watchdog: _Watchdog) -> None:
        self._channel, self._watchdog = channel, watchdog

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._channel.recv(len(view))
        view[: len(data)] = data
        self._watchdog.credit(len(data))
        return len(data)

    def write(self, data: "ReadableBuffer") -> int:
        view = memoryview(data)
        for start in range(0, len(view), SLICE):
            piece = bytes(view[start : start + SLICE])
            try:
                self._channel.sendall(piece)
            except LINK_ERRORS:
                raise _Refused from None
            self._watchdog.credit(len(piece))
        return len(view)


class _Refused(Exception):
    """The command takes no more input. Its exit status says why."""


class Link:
    def __init__(self, address: Address, transport: paramiko.Transport, watchdog: _Watchdog):
        self._address, self._transport, self._watchdog = address, transport, watchdog

    def run(self, script: str, *, max_bytes: int = 1 << 20) -> bytes:
        with self.output(script) as output:
            if len(reply := output.read(max_bytes + 1)) > max_bytes:
                raise OperatorFault(f"{self._address} answered with over {max_bytes:,} bytes")
        return reply

    def send(self, script: str, write: Callable[[BinaryIO], object]) -> None:
        """The script cannot tell a dropped link from the end of its input. Commit afterwards."""
        with self.output(script, write):
            pass

    @contextlib.contextmanager
    def output(
        self, script: str, write: Callable[[BinaryIO], object] | None = None
    ) -> Iterator[BinaryIO]:
        """What a `sh` script prints. It was whole only if the block ends without OperatorFault."""
        self._watchdog.deadline = time.monotonic() + SILENCE_S
        with self._transport.open_session(window_size=8 << 20, timeout=SILENCE_S) as channel:
            channel.exec_command(f"sh -c {quote(f'echo {MARK.decode()}{script}')}")
            complaint = bytearray()
            drain = threading.Thread(target=_keep_end, args=(channel, complaint), daemon=True)
            drain.start()
            was_taken = write is None or self._feed(channel, write)
            channel.shutdown_write()
            output = io.BufferedReader(_Pipe(channel, self._watchdog), SLICE)
            has_begun = _skip_greeting(output)
            if has_begun:
                yield output
            if output.read(1):
                raise OperatorFault(f"{self._address} answered with more than was asked for")
            drain.join()
            status = channel.recv_exit_status()
        if status == -1:
            raise EOFError
        if status or not (was_taken and has_begun):
            words = printable(complaint.decode(errors="replace")) or "it gave no reason"
            raise OperatorFault(f"a command on {self._address} failed ({status}): {words}")

    def _feed(self, channel: paramiko.Channel, write: Callable[[BinaryIO], object]) -> bool:
        try:
            with io.BufferedWriter(_Pipe(channel, self._watchdog), SLICE) as pipe:
                write(pipe)
        except _Refused:
            return False
        return True


def printable(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def _keep_end(channel: paramiko.Channel, kept: bytearray) -> None:
    with contextlib.suppress(*LINK_ERRORS):
        while data := channel.recv_stderr(SLICE):
            kept[:] = (kept + data)[-500:]


def _skip_greeting(output: BinaryIO) -> bool:
    left = MAX_GREETING_BYTES
    while line := output.readline(left):
        if line.endswith(MARK):
            return True
        left -= len(line)
    return False


@contextlib.contextmanager
def connect(
    address: Address, key_file: Path, *, host_key_file: Path, host_key: str | None = None
) -> Iterator[Link]:
    """Without `host_key`, the first host that lets us in is the only one trusted from then on."""
    key, known, source = keys.load_private_key(key_file), host_key, "PRISM_SSH_HOST_KEY"
    if known is None:
        source = str(host_key_file)
        known = host_key_file.read_text(errors="replace") if host_key_file.exists() else None
    if known is not None:
        known = keys.parse_host_key(known, source)
    try:
        connection = socket.create_connection((address.host, address.port), CONNECT_S)
    except (OSError, UnicodeError) as error:
        raise OperatorFault(f"cannot reach {address}: {error}") from None
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    watchdog = _Watchdog(connection)
    watchdog.start()
    transport = paramiko.Transport(connection)
    try:
        if known is not None:  # a host has a key of each kind, so ask for the kind we know
            kind = known.split()[0].replace("ssh-rsa", "rsa-sha2-512")
            options = transport.get_security_options()
            options.key_types = sorted(options.key_types, key=lambda each: each != kind)
        transport.start_client(timeout=CONNECT_S)
        shown = keys.key_line(transport.get_remote_server_key())
        if known not in (None, shown):
            raise OperatorFault(f"{address} shows another host key than the one in {source}")
        transport.auth_publickey(address.user, key)
        if known is None:
            keys.pin(host_key_file, shown)
        transport.set_keepalive(10)
        yield Link(address, transport, watchdog)
    except LINK_ERRORS as error:
        if watchdog.has_fired:
            raise OperatorFault(f"{address} did not answer in time") from None
        if isinstance(error, paramiko.AuthenticationException):
            raise OperatorFault(f"{address} did not accept the key {key_file}") from None
        reason = printable(str(error))[:500] or "the link dropped"
        raise OperatorFault(f"SSH to {address} failed: {reason}") from None
    finally:
        watchdog.dismissed.set()
        transport.close()
        connection.close()
