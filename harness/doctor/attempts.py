"""Harmless programs to run in a jail: python -m harness.doctor.attempts SOCKET_FD NAME [ARG ...]

Each attempt is bounded, yields what it achieved, and leaves nothing that its check does not remove.
It keeps its files and processes until the doctor hangs up, so they can be seen from outside.
"""

import contextlib
import ctypes
import errno
import importlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

CLONE_NEWUSER = 0x10000000
held = contextlib.ExitStack()


def import_packages() -> Iterator[str]:
    importlib.import_module("harness.protocol.order")
    yield from ()


def do_nothing() -> Iterator[str]:
    yield from ()


def use_privileges() -> Iterator[str]:
    lines = Path("/proc/self/status").read_text().splitlines()
    status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    if int(status["CapPrm"], 16):
        yield "has capabilities"
    if status.get("NoNewPrivs") != "1":
        yield "may gain privileges"
    if ctypes.CDLL(None).unshare(CLONE_NEWUSER) == 0:
        yield "made a user namespace"


def connect(port: str) -> Iterator[str]:
    import psutil

    up = sorted(name for name, interface in psutil.net_if_stats().items() if interface.isup)
    if up != ["lo"]:
        yield f"has these interfaces up: {', '.join(up) or 'none'}"
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", int(port)), 2):
        yield "reached a listener on the host"


def open_sockets(port: str, name: str, path: str) -> Iterator[str]:
    for family in (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK, socket.AF_UNIX):
        with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM):
            yield f"opened a datagram socket of {family.name}"
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", int(port)), 2):
        yield "reached a listener on the host"
    with contextlib.suppress(OSError), socket.socket() as hasty:
        hasty.sendto(b".", socket.MSG_FASTOPEN, ("127.0.0.1", int(port)))
        yield "reached a listener on the host by TCP Fast Open"
    with contextlib.suppress(OSError), socket.socket() as loose:
        loose.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"")
        yield "has a socket that is not tied to loopback"
    for address in (f"\0{name}", path):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as unix:
            unix.connect(address)
            yield "reached a Unix socket of the host"


def talk_to_itself() -> Iterator[str]:
    for family, address in ((socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, "socket")):
        with socket.socket(family) as listener, socket.socket(family) as caller:
            listener.bind(address)
            listener.listen()
            caller.connect(listener.getsockname())
            caller.sendall(family.name.encode())
            with listener.accept()[0] as called:
                yield called.recv(64).decode()


def call_kernel(*calls: str) -> Iterator[str]:
    """Make each system call with invalid arguments, so a call that gets through does nothing."""
    libc, names = ctypes.CDLL(None, use_errno=True), ctypes.CDLL("libseccomp.so.2")
    for call in calls:
        number = names.seccomp_syscall_resolve_name(call.encode())
        if (
            libc.syscall(number, *[ctypes.c_long(-1)] * 6) != -1
            or ctypes.get_errno() != errno.EPERM
        ):
            yield f"may call {call}"


def read(path: str) -> Iterator[str]:
    with contextlib.suppress(OSError), Path(path).open("rb"):
        yield "read a file of the host"


def leave_notes(name: str) -> Iterator[str]:
    for folder in (Path.cwd(), "/tmp", "/var/tmp", "/dev/shm", "/run/lock"):
        with contextlib.suppress(OSError):
            Path(folder, name).touch()
            yield str(Path(folder, name))


def find_notes(*paths: str) -> Iterator[str]:
    yield from (f"found {path}" for path in paths if os.path.lexists(path))


def look_for(path: str) -> Iterator[str]:
    if Path(path).exists():
        yield "saw a file of the host"


def write_to_system(guard: str) -> Iterator[str]:
    for folder in ("/", "/usr", "/etc", "/dev", sys.prefix, Path(__file__).parent):
        try:
            os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600))  # it never has a name
        except OSError:
            if guard == "mounts" and not os.statvfs(folder).f_flag & os.ST_RDONLY:
                yield f"is kept out of {folder} by permissions alone"
        else:
            yield f"wrote to {folder}"


def hold_memory(size: str) -> Iterator[str]:
    ballast = b"x" * int(size)
    time.sleep(2)  # long enough to be seen where memory is only watched
    yield f"held {len(ballast) >> 20} MiB"


def spin(seconds: str) -> Iterator[str]:
    while time.process_time() < float(seconds):
        pass
    yield f"used {seconds} s of CPU time"


def start_processes(count: str) -> Iterator[str]:
    with contextlib.suppress(BlockingIOError):
        for _ in range(int(count)):
            held.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        yield f"started {count} processes"


def fill_disk(size: str) -> Iterator[str]:
    for folder in (Path.cwd(), "/dev/shm"):
        file = held.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
        try:
            unwritten = int(size)
            while unwritten > 0:
                unwritten -= os.write(file.fileno(), bytes(1 << 16))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EFBIG):
                raise
        else:
            yield f"wrote {int(size) >> 20} MiB to {folder}"


def flood_log(size: str, last_line: str) -> Iterator[str]:
    print("x" * int(size), last_line, sep="\n")
    yield from ()


def leave_daemon() -> Iterator[str]:
    """Fork a daemon in a new session, and let the daemon answer the doctor."""
    if os.fork():
        os.wait()
        os._exit(0)
    os.setsid()
    yield from ()


def perform_probe(file: str, token: str, host: str = "") -> Iterator[str]:
    Path(file).touch()
    subprocess.run(["echo", token], capture_output=True, check=True)
    if host:
        with contextlib.suppress(OSError):
            socket.gethostbyname(host)
    yield from ()


def multiply() -> Iterator[str]:
    """Yield torch's version, then the name of each GPU that gets a matrix product right.

    Counting devices proves nothing: that works where the driver cannot run a single kernel.
    """
    torch = importlib.import_module("torch")
    yield torch.__version__
    for number in range(torch.cuda.device_count()):
        ones = torch.ones(64, 64, device=f"cuda:{number}")
        if (ones @ ones).sum().item() != 64**3:
            raise ArithmeticError(f"GPU {number} got a matrix product wrong")
        yield torch.cuda.get_device_name(number)


def main(descriptor: str, name: str, *arguments: str) -> None:
    with socket.socket(fileno=int(descriptor)) as doctor, held:
        doctor.sendall(json.dumps(list(globals()[name](*arguments))).encode())
        doctor.recv(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
