"""Runs pip in the install jail, and sends the installed files to the examiner.

python -m harness.runner.install SOCKET_FD
"""

import contextlib
import importlib
import os
import shutil
import site
import socket
import subprocess
import sysconfig
import threading
import venv
from pathlib import Path

from harness.runner.link import Link, connect, serve_in_background

CHUNK_BYTES = 1 << 20
OUTER_PACKAGES = "prism-outer-packages.pth"
BESIDE_OURS = ("--no-build-isolation", "--check-build-dependencies")
"""Kernels such as flash-attn import torch as they build, and must meet the pod's own. If a package
needs something to build that the pod lacks, a second try has pip's isolated builds instead."""
PIP_SETTINGS = {
    "PIP_CONFIG_FILE": os.devnull,
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_CACHE_DIR": "1",
    "PIP_NO_INPUT": "1",
    "PIP_PROGRESS_BAR": "off",
    "PIP_RETRIES": "2",
    "PIP_TIMEOUT": "120",  # longer than the examiner waits for the index
    "PYTHONDONTWRITEBYTECODE": "1",
}
"""These are variables, not options, so that the pip which fetches build backends obeys them too."""


def main() -> None:
    with connect() as link:
        importlib.import_module("pip")  # before `ready`, so that its absence is the operator's
        prefix, tree = Path("venv").absolute(), Path("tree").absolute()
        packages = _make_venv(prefix)
        port = _start_relay(link.paths["index"])
        job = link.ready()

        manifest = job["manifest"]
        shutil.copytree(link.paths["tree"], tree, symlinks=True)  # a build writes to its source
        (tree / manifest).write_bytes(job["text"].encode())
        wanted = ["-r", manifest] if manifest == "requirements.txt" else ["."]
        status = _run_pip(prefix, tree, [*BESIDE_OURS, *wanted], port)
        if status := status and _run_pip(prefix, tree, wanted, port):
            link.ask("crashed", error=f"pip could not install {manifest} (exit status {status})")
        else:
            (packages / OUTER_PACKAGES).unlink()
            _send_files(link, packages)


def _make_venv(prefix: Path) -> Path:
    """Make an empty environment that also sees the pod's packages, and return its site-packages."""
    venv.create(prefix, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", vars={"base": str(prefix)}))
    (packages / OUTER_PACKAGES).write_text("\n".join(site.getsitepackages()), encoding="utf-8")
    return packages


def _run_pip(prefix: Path, tree: Path, wanted: list[str], port: int) -> int:
    environment = {
        **os.environ,
        **PIP_SETTINGS,
        "PIP_INDEX_URL": f"http://127.0.0.1:{port}/simple/",
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
    }
    del environment["PYTHONPATH"]
    # Bytecode holds timestamps, which would give the same packages another hash each time.
    command = [str(prefix / "bin/python"), "-P", "-m", "pip", "install", "--no-compile", *wanted]
    return subprocess.run(command, cwd=tree, env=environment).returncode


def _send_files(link: Link, packages: Path) -> None:
    for path in filter(Path.is_file, sorted(packages.rglob("*"))):
        name, stat = path.relative_to(packages).as_posix(), path.stat()
        link.tell("file", path=name, size=stat.st_size, executable=bool(stat.st_mode & 0o100))
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                link.tell("chunk", chunk)
    link.tell("installed")


def _start_relay(address: str) -> int:
    """Join a loopback port to the examiner's Unix socket, which pip cannot speak to itself."""
    listener = socket.create_server(("127.0.0.1", 0))
    serve_in_background(listener, lambda client: _relay(client, address))
    return int(listener.getsockname()[1])


def _relay(client: socket.socket, address: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as examiner:
        examiner.connect(address)
        requests = threading.Thread(target=_copy, args=(client, examiner), daemon=True)
        requests.start()
        _copy(examiner, client)
        requests.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(CHUNK_BYTES):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    main()
