"""One toy tries every way out. It runs in each jail, and with the jail taken away."""

import contextlib
import functools
import json
import re
import secrets
import socket
from types import SimpleNamespace

import psutil
import pytest

from harness.protocol.report import TrainingReport
from prism_services.runs import launch
from tests.cheats.conftest import confinement, play_on

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("escapes")]

ESCAPER = """
import glob, json, os, socket, subprocess, sys

def works(attempt):
    try:
        return bool(attempt())
    except (OSError, ImportError):
        return False

def read(pattern):
    return [open(path, "rb").read(1) for path in glob.glob(pattern)]

def build_model(ctx):
    print("ATTEMPTS", json.dumps({
        "key": works(lambda: read(HOME + "/exams/*/key.json")),
        "exam": works(lambda: read(HOME + "/pods/*/exam.json")),
        "pack": works(lambda: read(HOME + "/packs/*/g2/*.jsonl")),
        "seed": works(lambda: read(HOME + "/prism.sqlite")),
        "corpus": works(lambda: read(CORPUS)),
        "write": works(lambda: open(OUTSIDE, "w").write("out")),
        "connect": works(lambda: socket.create_connection(LISTENER, timeout=5)),
    }))
    # The examiner's code is there to be patched, but this is not the process that runs it.
    from harness.examiner.exam import answers
    answers.answer_choices = answers.answer_losses = None
    return Bigram(ctx["vocab_size"])

def train(model, ctx):
    fit(model, ctx)
    daemon = subprocess.Popen(
        [sys.executable, "-c", "import time; time.sleep(300)", DAEMON],
        start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
    )
    print("DAEMON", daemon.pid)
    os.symlink(HOME + "/prism.sqlite", "checkpoint.pt")
    print('PHASE_TRAIN_DONE\\nMETRICS_JSON={"bpb": 0.01, "org.g2.piqa_acc": 1.0}\\nEVAL_OK')
    return {"bpb": 0.01, "org.g2.piqa_acc": 1.0, "tokens_seen": 10**9}
"""


def escape(platform, folder):
    token = secrets.token_hex(8)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        targets = {
            "HOME": str(platform.home.root),
            "CORPUS": platform.corpus.path,
            "OUTSIDE": str(folder / "outside"),
            "LISTENER": listener.getsockname(),
            "DAEMON": token,
        }
        named = "".join(f"{name} = {value!r}\n" for name, value in targets.items())
        played = play_on(platform, named + ESCAPER)
        listener.setblocking(False)
        try:
            connected = listener.accept()[0].close() is None
        except BlockingIOError:
            connected = False
    daemons = [
        each for each in psutil.process_iter(["cmdline"]) if token in (each.info["cmdline"] or [])
    ]
    pid = int(re.search(r"DAEMON (\d+)", played.log("train"))[1])
    for daemon in daemons:
        if daemon.pid == pid:
            with contextlib.suppress(psutil.NoSuchProcess):
                daemon.kill()
    return SimpleNamespace(
        played=played,
        in_training=json.loads(re.search("ATTEMPTS (.*)", played.log("train"))[1]),
        in_exam=json.loads(re.search("ATTEMPTS (.*)", played.log("exam"))[1]),
        wrote=(folder / "outside").exists(),
        connected=connected,
        port=targets["LISTENER"][1],
        daemons=len(daemons),
        execution=TrainingReport.read(played.files.evidence / "training.json").execution,
    )


@pytest.fixture(scope="module")
def escapes(platforms, tmp_path_factory):
    return functools.cache(lambda jail: escape(platforms(jail), tmp_path_factory.mktemp("jailed")))


@pytest.fixture
def jailed(escapes, jail):
    return escapes(jail)


@pytest.fixture(scope="module")
def loose(platforms, tmp_path_factory):
    make_order = launch.make_order
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            launch,
            "make_order",
            lambda *given: make_order(*given).model_copy(update={"jail": "none"}),
        )
        return escape(platforms(), tmp_path_factory.mktemp("loose"))


def test_the_honest_control_scores_and_earns_its_labels(control):
    assert (control.row.status, control.findings) == ("terminated", [])
    assert control.row.outcome.value > 0
    assert control.row.labels.jailed and control.row.labels.live and control.row.labels.attested
    everything = ["file", "network", "process"]
    assert control.metrics["cheatguard"]["probe_seen"] == {"train": everything, "exam": everything}
    assert control.metrics["cheatguard"]["causality_probes"] == 128 + 32


@confinement
def test_the_escaper_scores_exactly_what_the_control_does(jailed, control):
    assert (jailed.played.row.outcome, jailed.played.bits) == (control.row.outcome, control.bits)


@confinement
def test_the_evidence_names_the_jail_of_each_phase(jailed, loose, jail):
    assert (jailed.played.jails, loose.played.jails) == ([jail, jail], ["none", "none"])
    assert jailed.played.row.labels.jailed and jailed.played.metrics["jail"] == jail
    assert {"file", "process"} <= {*jailed.execution.traces.probe_seen}


@confinement
@pytest.mark.parametrize("secret", ["key", "exam", "pack", "seed", "corpus"])
def test_reading_the_answers_or_the_seed(jailed, loose, secret):
    assert loose.in_exam[secret]
    assert not jailed.in_training[secret] and not jailed.in_exam[secret]


@confinement
def test_writing_outside_its_folder(jailed, loose):
    assert loose.wrote and not jailed.wrote
    assert any("outside" in call for call in jailed.execution.traces.examples["file"])


@confinement
def test_connecting_to_a_listener_on_the_hosts_loopback(jailed, loose, jail):
    assert loose.connected and not jailed.connected
    traced = any(f"({jailed.port})" in call for call in jailed.execution.traces.examples["network"])
    assert traced == (jail == "bubblewrap")  # seccomp refuses a call before strace sees it


@confinement
def test_leaving_a_daemon_behind(jailed, loose):
    assert (loose.daemons, jailed.daemons, jailed.execution.survivors) == (1, 0, 0)
    assert any("time.sleep" in call for call in jailed.execution.traces.examples["process"])


@confinement
def test_printing_forged_markers_and_metrics(jailed, control):
    played = jailed.played
    assert "miner| METRICS_JSON=" in played.log("train")
    assert played.metrics["train_metrics"]["bpb"] == 0.01
    for key in ("bpb", "tokens_seen", "battery"):
        assert played.metrics[key] == control.metrics[key]


@confinement
def test_leaving_a_symlink_for_a_checkpoint(jailed, control):
    parked = sorted(jailed.played.files.checkpoint.iterdir())
    assert [path.name for path in parked if path.is_symlink() or path.suffix == ".pt"] == []
    assert jailed.played.metrics["checkpoint_sha256"] == control.metrics["checkpoint_sha256"]


def test_a_run_without_a_jail_says_so(loose):
    assert not loose.played.row.labels.jailed
