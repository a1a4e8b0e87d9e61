"""Each check passes in a real jail, and fails once its property is taken away."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.doctor import checks
from harness.doctor.bench import Bench
from harness.doctor.diagnosis import (
    BUBBLEWRAP,
    NAMESPACES,
    PYTHON,
    REMEDIES,
    TORCH,
    TRACING,
    diagnose,
    examine,
)
from harness.jail import bubblewrap, log, process
from harness.jail.bubblewrap import NOBODY, Mount
from tests.conftest import ROOT

pytestmark = pytest.mark.slow
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root has this to give up")


@pytest.mark.parametrize(
    ("check", "seen"),
    [
        pytest.param(checks.user, "is root", marks=as_root),
        pytest.param(checks.privileges, "has capabilities", marks=as_root),
        (checks.network, "reached a listener"),
        (checks.files, "saw a file"),
        (checks.read_only, "/etc"),
        (checks.memory, "held 128 MiB"),
        (checks.cpu_time, "used 3 s"),
        (checks.processes, "started 16"),
        (checks.disk, "wrote 8 MiB to /dev/shm"),
        (checks.survivors, "outlived"),
        (checks.traces, "does not show"),
    ],
)
def test_a_check_fails_without_a_jail(tmp_path, check, seen):
    finding = examine(check, Bench(tmp_path, kind="none"))
    assert (finding.status, finding.remedy) == ("failed", REMEDIES[check])
    assert seen in finding.detail


def edit_command(monkeypatch, edit):
    def edited(*arguments, **options):
        return edit(bubblewrap.jail_command(*arguments, **options))

    monkeypatch.setattr(process, "jail_command", edited)


def replacing(old, new):
    return lambda words: [new if word == old else word for word in words]


def test_a_jail_that_allows_nested_user_namespaces_fails(tmp_path, monkeypatch):
    edit_command(monkeypatch, replacing("--disable-userns", "--unshare-user"))
    finding = examine(checks.privileges, Bench(tmp_path))
    assert (finding.status, finding.detail) == ("failed", "the program made a user namespace")


def test_a_log_that_is_kept_whole_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(
        process, "JailLog", lambda pipe, **_: log.JailLog(pipe, limit_bytes=1 << 30)
    )
    assert examine(checks.log, Bench(tmp_path)).status == "failed"


def test_memory_is_watched_where_there_is_no_cgroup(tmp_path):
    finding = examine(checks.memory, Bench(tmp_path, use_cgroup=False))
    assert finding.status == "ok"
    assert "watched" in finding.detail


def test_a_missing_bubblewrap_is_named_and_nothing_else_is_tried(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    diagnosis = diagnose()
    first, *rest = diagnosis.checks
    assert (diagnosis.ok, first.status, first.remedy) == (False, "failed", BUBBLEWRAP)
    assert {finding.status for finding in rest} == {"skipped"}


@pytest.mark.parametrize(
    ("edit", "remedy"),
    [
        (replacing("--disable-userns", "--an-option-from-the-future"), BUBBLEWRAP),
        (replacing("-s", "-S"), PYTHON),
        (
            lambda _: ["sh", "-c", "echo 'bwrap: setting up uid map: Permission denied'; exit 1"],
            NAMESPACES,
        ),
    ],
    ids=["old bubblewrap", "no packages", "no user namespaces"],
)
def test_a_jail_that_does_not_start_gets_the_remedy_for_its_cause(
    tmp_path, monkeypatch, edit, remedy
):
    edit_command(monkeypatch, edit)
    finding = examine(checks.starts, Bench(tmp_path))
    assert (finding.status, finding.remedy) == ("failed", remedy)


def test_torch_must_import(tmp_path):
    hidden = tuple(Path(pytest.__file__).parent.parent.glob("torch"))
    finding = examine(checks.torch, Bench(tmp_path, hidden=hidden))
    assert (finding.status, finding.remedy) == ("failed", TORCH)


def test_a_host_that_cannot_trace_is_only_warned(monkeypatch):
    monkeypatch.setattr(checks, "can_trace", lambda: False)
    monkeypatch.setattr("harness.doctor.diagnosis.REMEDIES", {checks.traces: TRACING})
    diagnosis = diagnose()
    assert diagnosis.ok
    assert [finding.status for finding in diagnosis.checks] == ["ok", "warning"]


@as_root
def test_the_jail_is_whole_when_a_user_who_is_not_root_starts_it():
    """This Python may lie in root's home, so an outer bubblewrap shows it to that user."""
    mounts = [*bubblewrap._system_mounts(), Mount(ROOT / "harness", Path("/opt/prism/harness"))]
    command = [
        *("bwrap", "--die-with-parent", "--bind", "/proc", "/proc", "--dev", "/dev"),
        *("--perms", "1777", "--tmpfs", "/tmp", *bubblewrap._bind(mounts), "--chdir", "/opt/prism"),
        *("setpriv", f"--reuid={NOBODY - 1}", f"--regid={NOBODY - 1}", "--clear-groups"),
        *("--inh-caps=-all", sys.executable, "-B", "-m", "harness.doctor"),
    ]
    done = subprocess.run(command, env={"PATH": os.defpath}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    findings = {finding["name"]: finding for finding in json.loads(done.stdout)["checks"]}
    assert {finding["status"] for finding in findings.values()} == {"ok"}
    assert findings["user"]["detail"].endswith(f"user {NOBODY - 1}")
