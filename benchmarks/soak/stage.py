"""`prism up` on PostgreSQL, with stand-ins for both providers and the gateway."""

import contextlib
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.soak.audit_box import AuditBox
from benchmarks.soak.providers import ReplayingVerda, replaying_python, roomy_lium
from benchmarks.soak.recordings import Recording, open_round, record
from eval_packs.build.dev_corpus import write_dev_corpus
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from tests.conftest import QUICK
from tests.fakes.gateway import FakeGateway
from tests.fakes.lium import FakeLium
from tests.support.postgres import Postgres
from tests.support.up import Up

ARTIFACT_DISK_BYTES = 512 << 20
EPOCH_S, SILENCE_S = 120, 120
SCALED_DOWN = {
    "dev_epoch_seconds": EPOCH_S,
    "emitter_lease_s": 15,
    "pod_poll_s": 5,
    "pod_silence_s": SILENCE_S,
    "reads_per_minute": 0,  # every miner has the same address
    "writes_per_minute": 0,
}
MARKS = {
    "api": "prism_cli api",
    "code": "dagster api grpc",
    "daemon": "dagster._daemon run",
    "ui": "dagster_webserver",
    "launcher": "multiprocessing.forkserver",
    "supervisor": "prism_cli up",
}


@dataclass(frozen=True)
class Stage:
    up: Up
    platform: Platform
    """The soak's own way into the home and the store."""
    postgres: Postgres
    lium: FakeLium
    verda: ReplayingVerda
    gateway: FakeGateway
    audit_box: AuditBox
    recordings: list[Recording]

    def processes(self) -> dict[str, psutil.Process]:
        """The long-lived ones. A run is a fork of the launcher, so the eldest of a name counts."""
        found = {}
        for process in psutil.Process(self.up.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                line = " ".join(process.cmdline())
                for name in (name for name, mark in MARKS.items() if mark in line):
                    found.setdefault(name, process)
        return found

    @property
    def artifact_disk(self) -> Path:
        """It is mounted only for `prism up`, and reached through that process's root."""
        return Path(f"/proc/{self.processes()['supervisor'].pid}/root{self.up.home}/artifacts")


@contextlib.contextmanager
def staged(folder: Path, round_seed: bytes) -> Iterator[Stage]:
    write_dev_corpus(corpus := folder / "corpus.parquet")
    common = {**QUICK, "dataset_path": corpus}
    recordings = record(Settings(home=folder / "recordings", **common), round_seed)
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        lium = stack.enter_context(roomy_lium(folder / "lium"))
        verda = stack.enter_context(ReplayingVerda(folder / "verda", recordings))
        box = AuditBox(folder)
        stack.callback(box.lose)
        settings = {**common, **lium.settings(), **verda.settings(), **box.settings()}
        settings |= {
            **SCALED_DOWN,
            "compute": "lium,verda",
            "database_url": f"{postgres.url}/postgres",
            "pod_python": str(_pod_python(folder, recordings)),
            "source_screens": True,
            "loss_margin": 1,  # or each of the many equal claims would be verified
        }
        platform = Platform(Settings(home=folder / ".prism", **settings))
        stack.callback(platform.store.close)
        open_round(platform, round_seed)
        gateway = stack.enter_context(FakeGateway(platform.signing_key.hotkey))
        (artifacts := platform.home.root / "artifacts").mkdir()
        up = Up(folder, **settings, gateway_endpoint=gateway.url)
        up.wrapper = [shutil.which("bwrap"), "--dev-bind", "/", "/"]
        up.wrapper += ["--size", str(ARTIFACT_DISK_BYTES), "--tmpfs", artifacts]
        stack.enter_context(up).wait_until_ready()
        yield Stage(up, platform, postgres, lium, verda, gateway, box, recordings)


def _pod_python(folder: Path, recordings: list[Recording]) -> Path:
    """Returns a Python that is real on the audit box, and replays a recording on any other pod."""
    path, replaying = folder / "pod-python", replaying_python(folder, recordings)
    path.write_text(
        f'#!/bin/sh\ncase $PWD in */audits/*) exec {sys.executable} "$@" ;; esac\n'
        f'exec {replaying} "$@"\n'
    )
    path.chmod(0o755)
    return path
