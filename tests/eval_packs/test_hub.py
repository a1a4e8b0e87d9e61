"""The Hub path, through the real `datasets` library, against a stand-in on loopback.

Builds run in a child process, because the libraries read their endpoint once, on import.
"""

import hashlib
import io
import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow
import pytest
from pyarrow import parquet

from eval_packs import Pack, build_pack
from eval_packs.tasks import TASKS
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

COMMIT = "c0ffee" + "0" * 34
BUILD = """
import sys
from pathlib import Path
from eval_packs import build_pack
from prism_core.errors import PrismError

def loopback_only(event, args):
    if event == "socket.getaddrinfo" and args[0] != "127.0.0.1":
        raise OSError(f"this test may not reach {args[0]}")

sys.addaudithook(loopback_only)
try:
    build_pack(Path(sys.argv[1]), tier="public", rows=5)
except PrismError as error:
    sys.exit(str(error))
"""


class Hub(BaseHTTPRequestHandler):
    """Serves `server.repos`, {repository: {file: bytes}}, and files at one commit only."""

    def answer(self):
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        match unquote(urlsplit(self.path).path).strip("/").split("/"):
            case ["api", "datasets", owner, name, *rest] if f"{owner}/{name}" in self.server.repos:
                self.describe(f"{owner}/{name}", rest, form.get("paths"))
            case ["datasets", owner, name, "resolve", revision, file] if revision == COMMIT:
                self.serve(self.server.repos[f"{owner}/{name}"].get(file))
            case _:
                self.send(404, b"", {"X-Error-Code": "RepoNotFound"})

    do_GET = do_HEAD = do_POST = answer  # noqa: N815

    def describe(self, repo, rest, paths):
        body = {"id": repo, "sha": COMMIT}
        if rest and rest[0] in ("tree", "paths-info"):
            body = [
                {"type": "file", "path": name, "size": len(data), "oid": COMMIT}
                for name, data in self.server.repos[repo].items()
                if paths is None or name in paths
            ]
        self.send(200, json.dumps(body).encode(), {})

    def serve(self, data):
        if data is None:
            self.send(404, b"", {"X-Error-Code": "EntryNotFound"})
        elif span := self.headers.get("Range"):
            start, end = map(int, span.removeprefix("bytes=").split("-"))
            self.send(206, data[start : end + 1], {})
        else:
            self.send(200, data, {"ETag": hashlib.sha256(data).hexdigest()})

    def send(self, status, body, headers):
        self.send_response(status)
        for header in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *args):
        """Keep requests out of the test's output."""


@pytest.fixture
def hub(dev_rows):
    repos, configs = {}, {}
    for task in TASKS:
        lines = (dev_rows / f"{task.name}.jsonl").read_text().splitlines()
        file, data = f"{task.name}.parquet", io.BytesIO()
        parquet.write_table(pyarrow.Table.from_pylist([json.loads(line) for line in lines]), data)
        listed = configs.setdefault(task.hub.repo, [])
        splits = [{"split": task.hub.split, "path": file}]
        listed.append({"config_name": task.hub.config, "data_files": splits})
        card = f"---\nconfigs: {json.dumps(listed)}\n---\n".encode()
        repos.setdefault(task.hub.repo, {}).update({file: data.getvalue(), "README.md": card})
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repos = repos
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def build_from(port, folder):
    env = {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HOME": str(folder / "cache"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    }
    command = [sys.executable, "-c", BUILD, folder / "pack"]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=120)


def test_the_first_rows_are_streamed_and_the_commit_recorded(hub, tmp_path):
    result = build_from(hub.server_port, tmp_path)
    assert result.returncode == 0, result.stderr
    pack, local = Pack.open(tmp_path / "pack"), build_pack(tmp_path / "dev", tier="public_dev")
    for task in TASKS:
        source = pack.manifest.files[task.file].source
        assert (source.origin, source.name, source.revision) == ("hub", task.hub.repo, COMMIT)
        assert pack.items(task) == local.items(task)[:5]


def test_a_repository_that_is_gone_fails_the_whole_build(hub, tmp_path):
    del hub.repos["Rowan/hellaswag"]
    result = build_from(hub.server_port, tmp_path)
    assert result.stderr.splitlines()[-1].startswith("Cannot read Rowan/hellaswag")
    assert not (tmp_path / "pack").exists()


def test_an_unreachable_hub_is_one_message_that_suggests_local_files(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = build_from(deaf.getsockname()[1], tmp_path)
    (message,) = result.stderr.splitlines()
    assert message.startswith("Cannot read EleutherAI/lambada_openai")
    assert "--from DIR" in message
