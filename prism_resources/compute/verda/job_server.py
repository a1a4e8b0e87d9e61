"""Runs in a Verda container: takes one shipment, trains, sits the exam, replies in JSON and ends.

This file travels in environment variables and runs before anything is installed, so it imports
only the standard library.
"""

from __future__ import annotations

import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

EXAM = "run/exam.json"
RETURNED = (
    "results/train.status.json",
    "results/train.log",
    "results/training.json",
    "checkpoint/checkpoint.index.json",
    "results/exam.status.json",
    "results/exam.log",
    "results/responses.json",
)
LOG_BYTES = 256 << 10


def run_job(shipment: bytes, folder: Path) -> bytes:
    """Runs both phases, and returns the reply.

    The exam stays in this process's memory until training has frozen the weights and ended.
    """
    with tarfile.open(fileobj=io.BytesIO(shipment)) as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(folder, [member for member in archive if member.name != EXAM])
        if run_phase(folder, "train"):
            archive.extract(EXAM, folder)
            run_phase(folder, "exam")
    paths = {name: folder / "run" / name for name in RETURNED}
    return reply_of({name: path.read_bytes() for name, path in paths.items() if path.is_file()})


def run_phase(folder: Path, phase: str) -> bool:
    """Runs a phase, sees to it that it leaves a status, and returns whether it succeeded."""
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
    status = folder / "run" / "results" / f"{phase}.status.json"
    if not status.exists():
        message = f"the bootstrap ended with {code} and left no result. {last_words}".strip()
        failure = {"stage": "examiner", "reason": "lost", "message": message}
        status.parent.mkdir(parents=True, exist_ok=True)
        status.write_text(
            json.dumps({"state": "failed", "detail": "lost", "heartbeat_ms": 0, "failure": failure})
        )
    return code == 0


def reply_of(files: dict[str, bytes]) -> bytes:
    """Returns the files as JSON text. Of a log it keeps the end, and documents stay exact."""
    texts = [
        (name, (data[-LOG_BYTES:] if name.endswith(".log") else data).decode(errors="replace"))
        for name, data in files.items()
    ]
    return json.dumps({"files": texts}).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    taken = threading.Lock()

    def do_GET(self) -> None:
        self._send(200 if self.path == "/health" else 404)

    def do_POST(self) -> None:
        if self.path != "/job":
            self._send(404)
        elif not self.taken.acquire(blocking=False):
            self._send(409)
        else:
            try:
                self._work()
            finally:  # a replica is billed until its process ends
                self.server.shutdown()

    def _work(self) -> None:
        folder = Path(tempfile.mkdtemp(prefix="job-", dir=os.environ["JOB_ROOT"]))
        try:
            folder.chmod(0o755)
            self._send(200, run_job(self._body(), folder))
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _body(self) -> bytes:
        if "chunked" not in self.headers.get("Transfer-Encoding", "").lower():
            return self.rfile.read(int(self.headers["Content-Length"]))
        pieces = []
        while size := int(self.rfile.readline().split(b";")[0], 16):
            pieces.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(pieces)

    def _send(self, status: int, body: bytes = b"{}") -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)


def serve() -> None:
    address = (os.environ["JOB_HOST"], int(os.environ["JOB_PORT"]))
    with ThreadingHTTPServer(address, Handler) as server:
        print(f"listening on port {server.server_port}", flush=True)
        server.serve_forever(0.05)


if __name__ == "__main__":
    serve()
