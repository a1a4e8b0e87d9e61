"""Runs in a Verda container: takes one shipment, runs its phase, replies with a tar and ends.

This file travels in environment variables and runs before anything is installed, so it imports
only the standard library.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PIECE_BYTES = 1 << 20
RESULTS = {
    "train": ("results/train.status.json", "results/train.log", "results/training.json"),
    "exam": ("results/exam.status.json", "results/exam.log", "results/responses.json"),
}
CARRIED = re.compile(
    r"token_counts\.npy|snapshots\.json|(?P<weights>checkpoint|snapshots/(?:0[0-9]|1[01]))/"
    r"(?:checkpoint\.index\.json|tokenizer\.json|(?P<shard>checkpoint\.shard[0-9]{2}\.safetensors))"
)
"""What training leaves for the exam, which may run in another container."""


def run_job(folder: Path) -> list[str]:
    """Runs an unpacked shipment, and returns the names of the files to send back."""
    run = folder / "run"
    phase = "exam" if (run / "exam.json").exists() else "train"
    with (folder / "bootstrap.log").open("w+b") as log:
        code = subprocess.call(
            ["sh", "bootstrap.sh", phase],
            cwd=folder,
            env={name: text for name, text in os.environ.items() if not name.startswith("JOB_")},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        log.seek(max(log.seek(0, os.SEEK_END) - 500, 0))
        last_words = log.read().decode(errors="replace").strip()
    status = run / RESULTS[phase][0]
    if not status.exists():
        message = f"the bootstrap ended with {code} and left no result. {last_words}".strip()
        failure = {"stage": "examiner", "reason": "lost", "message": message}
        status.parent.mkdir(parents=True, exist_ok=True)
        status.write_text(
            json.dumps({"state": "failed", "detail": "lost", "heartbeat_ms": 0, "failure": failure})
        )
    names = list(RESULTS[phase])
    if phase == "train" and json.loads(status.read_bytes())["state"] == "done":
        paths = (path for pattern in ("*", "*/*", "snapshots/*/*") for path in run.glob(pattern))
        names += filter(CARRIED.fullmatch, sorted(str(path.relative_to(run)) for path in paths))
    return [name for name in names if (run / name).is_file() and not (run / name).is_symlink()]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    taken = threading.Lock()

    def do_GET(self) -> None:
        self._begin(200 if self.path == "/health" else 404)

    def do_POST(self) -> None:
        if self.path != "/job":
            self._begin(404)
        elif not self.taken.acquire(blocking=False):
            self._begin(409)
        else:
            try:
                self._work()
            finally:  # a replica is billed until its process ends
                self.server.shutdown()

    def _work(self) -> None:
        root = Path.home() / os.environ["JOB_ROOT"]
        root.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="job-", dir=root))
        try:
            folder.chmod(0o755)
            with tempfile.TemporaryFile(dir=root) as shipment:
                shipment.writelines(self._body())
                shipment.seek(0)
                with tarfile.open(fileobj=shipment) as archive:
                    archive.extraction_filter = getattr(tarfile, "tar_filter", None)
                    archive.extractall(folder)
            self._reply(folder / "run", run_job(folder))
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _body(self) -> Iterator[bytes]:
        if "chunked" not in self.headers.get("Transfer-Encoding", "").lower():
            yield from self._read(int(self.headers["Content-Length"]))
            return
        while size := int(self.rfile.readline().split(b";")[0], 16):
            yield from self._read(size)
            self.rfile.readline()
        self.rfile.readline()

    def _read(self, size: int) -> Iterator[bytes]:
        while size:
            if not (piece := self.rfile.read(min(size, PIECE_BYTES))):
                raise EOFError("the shipment ends early")
            size -= len(piece)
            yield piece

    def _reply(self, run: Path, names: list[str]) -> None:
        """Sends the files as a tar with one header each, so its length is known in advance."""
        members = [tarfile.TarInfo(name) for name in names]
        for member in members:
            member.size = (run / member.name).stat().st_size
        block = tarfile.BLOCKSIZE
        self._begin(200, sum(block + m.size + -m.size % block for m in members) + 2 * block)
        for member in members:
            self.wfile.write(member.tobuf(tarfile.GNU_FORMAT))
            with (run / member.name).open("rb") as file:
                shutil.copyfileobj(file, self.wfile, PIECE_BYTES)
            self.wfile.write(bytes(-member.size % block))
        self.wfile.write(bytes(2 * block))

    def _begin(self, status: int, length: int = 0) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/octet-stream")
        self.send_header("Content-Length", str(length))
        self.send_header("Connection", "close")
        self.end_headers()


def serve() -> None:
    address = (os.environ["JOB_HOST"], int(os.environ["JOB_PORT"]))
    with ThreadingHTTPServer(address, Handler) as server:
        print(f"listening on port {server.server_port}", flush=True)
        server.serve_forever(0.05)


if __name__ == "__main__":
    serve()
