"""The master's peak memory while a 4 GB checkpoint comes in, over SSH and through the API.

It needs sshd, tar, 4 GB of memory for the baseline and 4 GB of disk.
"""

import hashlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import httpx

from benchmarks.comparison import Comparison
from benchmarks.peak import peak_bytes, peak_bytes_of
from harness.corpus import file_sha256
from harness.protocol.layout import CHECKPOINT_INDEX
from prism_resources.compute.ssh import public_key
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from tests.support.checkpoints import open_run, write_checkpoint
from tests.support.sshd import Sshd, write_key

SHARD_PARAMS = (375_000_000, 375_000_000, 250_000_000)
PULL = """
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services.runs.checkpoints import pull_checkpoint
platform = Platform(Settings())
with platform.store.read() as tx:
    [run] = tx.runs.unreleased()
pull_checkpoint(platform.home, run, platform.compute.for_run(run))
"""
WHOLE = "import pathlib, sys; held = [p.read_bytes() for p in pathlib.Path(sys.argv[1]).iterdir()]"


def measure() -> list[Comparison]:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        key_file = write_key(root / "client.key")
        (root / "tokens").write_text("token")
        server = Sshd(root / "sshd", public_key(key_file))
        environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("PRISM_", "BASE_"))},
            "PRISM_HOME": str(root / "home"),
            "PRISM_SSH_TARGET": server.target,
            "PRISM_SSH_KEY_FILE": str(key_file),
            "PRISM_POD_ROOT": str(root / "box"),
            "PRISM_ADMIN_TOKENS_FILE": str(root / "tokens"),
            "PRISM_TEST_MAX_PARAMS": str(sum(SHARD_PARAMS)),
        }
        try:
            with mock.patch.dict(os.environ, environment, clear=True):
                return _compare(Platform(Settings()), root / "box")
        finally:
            server.stop()


def _compare(platform: Platform, box: Path) -> list[Comparison]:
    run = open_run(platform, "ssh")
    source = write_checkpoint(box / "pods" / run.pod_id / "run/checkpoint", SHARD_PARAMS)
    with platform.store.write() as tx:
        tx.runs.update(run.id, checkpoint_sha256=file_sha256(source / CHECKPOINT_INDEX))
        tx.submissions.update(run.submission_id, n_params=sum(SHARD_PARAMS))
    peaks = {"pull a 4 GB checkpoint over SSH": peak_bytes_of(PULL) / 1e6}
    shutil.rmtree(platform.home.run_files(run).checkpoint)
    peaks["take a 4 GB checkpoint by upload"] = _upload(run.submission_id, source)
    whole = peak_bytes_of(WHOLE, source) / 1e6
    return [
        Comparison(work=work, unit="MB", ours=peak, baseline=whole, against="read it whole")
        for work, peak in peaks.items()
    ]


def _upload(submission_id: str, source: Path) -> float:
    """The API's peak, in MB."""
    digest = hashlib.sha256()
    for chunk in _tar(source):
        digest.update(chunk)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "prism_cli", "api", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as api:
        try:
            while not _listens(port):
                if api.poll() is not None:
                    raise SystemExit("prism api did not start")
                time.sleep(0.2)
            httpx.post(
                f"http://127.0.0.1:{port}/v1/admin/artifacts/{submission_id}/receive",
                content=_tar(source),
                headers={"Authorization": "Bearer token", "X-Prism-Sha256": digest.hexdigest()},
                timeout=600,
                trust_env=False,
            ).raise_for_status()
            return peak_bytes(api.pid) / 1e6
        finally:
            api.terminate()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _tar(folder: Path) -> Iterator[bytes]:
    with subprocess.Popen(["tar", "-C", folder, "-cf", "-", "."], stdout=subprocess.PIPE) as tar:
        assert tar.stdout is not None
        while chunk := tar.stdout.read(1 << 20):
            yield chunk
