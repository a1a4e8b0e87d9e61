"""Connects to an SSH host that may be hostile, and runs shell scripts on it.

No call can wait for ever: a watchdog thread cuts the socket when the host is silent or too slow. A
host is known by its key, which is either configured or pinned at the first contact.
"""

import base64
import contextlib
import io
import logging
import os
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, BinaryIO

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from paramiko.pkey import UnknownKeyType

from prism_core.errors import OperatorFault

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

CONNECT_S = 10
SILENCE_S = 120
MIN_BYTES_PER_S = 32 << 10
"""Each byte moved extends the deadline at this rate, so a trickle cannot hold the link open."""
SLICE = 256 << 10
"""How much is sent at once, because paramiko copies the rest of a buffer for each packet."""
MARK = b"prism-reply\n"
"""Starts a script's output. Whatever comes earlier was printed by the host's login scripts."""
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


@dataclass(frozen=True)
class SshHost:
    """A host, the private key that opens it, and the host key that it must show."""

    address: Address
    key_file: Path
    host_key_file: Path
    host_key: str | None = None
    """Unset, the key in `host_key_file` is required, and the first contact writes that file."""


class _Watchdog(threading.Thread):
    """Cuts the socket at the deadline, because several of paramiko's waits take no timeout."""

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
        """Feeds a script. A dropped link looks like the end of input, so commit in a later call."""
        with self.output(script, write):
            pass

    @contextlib.contextmanager
    def output(
        self, script: str, write: Callable[[BinaryIO], object] | None = None
    ) -> Iterator[BinaryIO]:
        """Yields what a `sh` script prints. It is complete only if the block ends without error."""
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


def new_private_key() -> str:
    encoding, layout = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
    key = Ed25519PrivateKey.generate()
    return key.private_bytes(encoding, layout, serialization.NoEncryption()).decode()


def _load_private_key(key_file: Path) -> paramiko.PKey:
    try:
        return paramiko.PKey.from_path(key_file)
    except OSError as error:
        raise OperatorFault(f"cannot read the SSH key {key_file}: {error.strerror}") from None
    except (ValueError, TypeError, UnsupportedAlgorithm, paramiko.SSHException):
        raise OperatorFault(f"{key_file} must be a private SSH key with no passphrase") from None


def public_key(key_file: Path) -> str:
    """Returns the public half of a key, as a line of `authorized_keys`."""
    return _key_line(_load_private_key(key_file))


def _key_line(key: paramiko.PKey) -> str:
    return f"{key.get_name()} {key.get_base64()}"


def _parse_host_key(line: str, source: str) -> str:
    """Returns a public key's line without its comment."""
    try:
        kind, data = line.split()[:2]
        return _key_line(paramiko.PKey.from_type_string(kind, base64.b64decode(data)))
    except (ValueError, paramiko.SSHException, UnknownKeyType):
        raise OperatorFault(f"{source} must hold a public key, as `ssh-ed25519 AAAA...`") from None


def _pin_host_key(path: Path, line: str) -> None:
    """Records a host's key. If two first contacts race, the earlier record stands."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".") as partial:
        print(line, file=partial, flush=True)
        with contextlib.suppress(FileExistsError):
            os.link(partial.name, path)


@contextlib.contextmanager
def connect(host: SshHost) -> Iterator[Link]:
    """Opens a link to the host, after checking its host key. Raises OperatorFault."""
    address, key_file, host_key_file = host.address, host.key_file, host.host_key_file
    key, known, source = _load_private_key(key_file), host.host_key, "PRISM_SSH_HOST_KEY"
    if known is None:
        source = str(host_key_file)
        known = host_key_file.read_text(errors="replace") if host_key_file.exists() else None
    if known is not None:
        known = _parse_host_key(known, source)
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
        shown = _key_line(transport.get_remote_server_key())
        if known not in (None, shown):
            raise OperatorFault(f"{address} shows another host key than the one in {source}")
        transport.auth_publickey(address.user, key)
        if known is None:
            _pin_host_key(host_key_file, shown)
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
