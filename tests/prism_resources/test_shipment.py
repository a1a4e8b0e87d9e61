"""The unpacked shipment on a bare machine, where apt-get, pip, doctor and examiner are scripts."""

import hashlib
import shutil
import subprocess
import tarfile
import threading
import venv
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from harness.pod.install import ATTEMPTS, FOR_THE_JAIL, FOR_THE_RUN, TORCH
from harness.protocol.layout import RunFolder
from harness.protocol.order import CorpusCut, Host, Order, Submitted, TrainingBudget
from harness.protocol.report import Status
from prism_core.recipe import RECIPES
from prism_resources.compute.shipment import write_shipment
from prism_resources.settings import Settings
from tests.conftest import ROOT
from tests.support.sshd import pod_python

pytestmark = pytest.mark.slow
CORPUS = b"rows" * 1000
SHA256 = hashlib.sha256(CORPUS).hexdigest()
PINS = {name: each.pin for name, each in (FOR_THE_JAIL | TORCH | FOR_THE_RUN).items()}
SHELL_TOOLS = ("sh", "env", "dirname", "mkdir", "date", "mv", "tail", "tr", "grep", "sleep")
JAIL_TOOLS = ("bwrap", "prlimit", "setpriv", "strace")
DONE = '{"format":1,"state":"done","detail":"","heartbeat_ms":1}'
EXAMINER = f"env >run/env; echo '{DONE}' >run/results/$4.status.json"


class Machine:
    def __init__(self, folder):
        self.folder, self.pod = folder, folder / "pod"
        self.run = RunFolder(self.pod / "run")
        venv.create(folder / "venv", symlinks=True)
        (self.site,) = folder.glob("venv/lib/*/site-packages")
        (self.site / "pip.py").touch()
        (folder / "bin").mkdir()
        for name in SHELL_TOOLS:
            (folder / "bin" / name).symlink_to(shutil.which(name))
        (folder / "inputs").mkdir()
        (folder / "corpus").write_bytes(CORPUS)
        (folder / "calls").touch()
        self.order, self.variables = {}, {}

    def has_driver(self, *, status=0, gpus=1):
        """A stand-in for NVIDIA's library, whose `cuInit` returns `status`."""
        source = f"int cuInit(int flags) {{ return {status}; }}\n"
        source += f"int cuDeviceGetCount(int *count) {{ *count = {gpus}; return 0; }}\n"
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", self.folder / "libcuda.so.1"]
        subprocess.run(command, input=source.encode(), check=True)
        self.variables["LD_LIBRARY_PATH"] = str(self.folder)
        return self

    def has(self, tools=JAIL_TOOLS, libraries=PINS):
        for name in tools:
            self._script(name, "exit 1")
        for name, version in libraries.items():
            (info := self.site / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        return self

    def boot(self, phase="train", *, jail="bubblewrap", apt=":", pip=":", doctor=":", end=EXAMINER):
        note = f'echo "$*" >>{self.folder}/calls'
        self._script("apt-get", f"{note}; {apt}")
        arms = {"'-m pip'": pip, "harness.doctor": doctor, "harness.examiner": end}
        cases = "\n".join(f"*{words}*) {note}; {body}; exit ;;" for words, body in arms.items())
        python = pod_python(self.folder, cases=cases, python=self.folder / "venv/bin/python")
        settings = Settings(pod_python=python)
        plan = TrainingBudget(
            **settings.recipe.model_dump(include=set(TrainingBudget.model_fields))
        )
        cut = CorpusCut(path=str(self.folder / "corpus"), sha256=SHA256, train_rows=1, val_rows=1)
        subject = Submitted(base="pin", entry="entry.py", config=None, plan=plan, corpus=cut)
        order = Order(subject=subject, probes={}, jail=jail, package_index="http://127.0.0.1:9/s/")
        order = order.model_copy(update=self.order)
        order.write(self.folder / "inputs" / "order.json")
        with (self.folder / "tar").open("wb") as out:
            write_shipment(settings, self.folder / "inputs", out)
        self.pod.mkdir()
        subprocess.run(["tar", "-xf", self.folder / "tar", "-C", self.pod], check=True)
        return self.again(phase)

    def again(self, phase):
        variables = {"PATH": str(self.folder / "bin"), "PROVIDER_KEY": "planted", **self.variables}
        subprocess.run(["sh", "bootstrap.sh", phase], cwd=self.pod, env=variables, timeout=120)
        self.calls = (self.folder / "calls").read_text().splitlines()
        return Status.read(self.run.status(phase))

    def _script(self, name, body):
        (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.folder / "bin" / name).chmod(0o755)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def answers(monkeypatch):
    """What the recipe's dataset host answers, in order."""
    queue = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = queue.pop(0)
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        hosted = {
            "dataset_url": f"http://127.0.0.1:{server.server_port}/",
            "dataset_sha256": SHA256,
        }
        monkeypatch.setitem(RECIPES, "dev", RECIPES["dev"].model_copy(update=hosted))
        yield queue
        server.shutdown()


def test_a_complete_image_installs_nothing_and_the_examiner_gets_no_secret(machine):
    assert machine.has().boot().state == "done"
    assert [call.split()[2] for call in machine.calls] == ["harness.doctor", "harness.examiner"]
    assert Host.read(machine.run.host).corpus.read_bytes() == CORPUS
    assert "planted" not in (machine.run.root / "env").read_text()
    assert machine.again("train").state == "done"
    assert len(machine.calls) == 2


def test_a_bare_image_proves_the_jail_before_any_large_download(machine):
    machine.has(["prlimit", "setpriv"], {"torch": "2.1.0+cu121", "transformers": "4.50.0"})
    shown = "until grep -q 'installing psutil' run/results/train.status.json; do sleep 0.1; done"
    assert machine.boot(pip=shown).state == "done"
    _, apt, small, doctor, large, _ = machine.calls
    assert apt.endswith("recommends bubblewrap strace") and "--choose" in doctor
    assert small.endswith(f"127.0.0.1:9 psutil=={PINS['psutil']} pydantic=={PINS['pydantic']}")
    assert f"transformers=={PINS['transformers']}" in large
    assert "--index-url http://127.0.0.1:9/s/" in large and " torch==" not in large
    assert (machine.pod / "constraints.txt").read_text() == "torch===2.1.0+cu121\n"


def test_no_jail_ends_the_run_before_anything_is_downloaded(machine, answers):
    answers.append((200, CORPUS))
    machine.has([], {name: PINS[name] for name in FOR_THE_JAIL})
    failure = machine.boot(apt="echo offline >&2; false", doctor="echo denied >&2; false").failure
    assert (failure.stage, failure.reason) == ("jail", "no_jail")
    assert "denied" in failure.message and "offline" in failure.message
    assert "--choose" in machine.calls[-1] and answers


@pytest.mark.parametrize(
    ("driver", "cause"), [({"status": 803}, "CUDA error 803"), ({"gpus": 1}, "offers 1 GPUs")]
)
def test_a_driver_that_fails_ends_the_run_before_anything_is_installed(machine, driver, cause):
    machine.order = {"gpus": 2}
    failure = machine.has_driver(**driver).boot().failure
    assert (failure.stage, failure.reason, machine.calls) == ("host", "no_gpu", [])
    assert cause in failure.message


def test_the_gpus_are_proved_in_the_jail_with_nothing_large_fetched_but_torch(machine, answers):
    answers.append((200, CORPUS))
    machine.order = {"gpus": 1}
    machine.has_driver().has(libraries={name: PINS[name] for name in FOR_THE_JAIL})
    failure = machine.boot(doctor='[ "$4" = --choose ] || { echo too old >&2; false; }').failure
    assert (failure.stage, failure.reason, failure.message) == ("host", "no_gpu", "too old")
    _, torch, proof = machine.calls
    assert torch.endswith(f":9 torch=={PINS['torch']}") and "--gpus" in proof and answers


def test_a_gpu_pod_gets_a_compiler_and_the_pins_transformers(machine):
    machine.order = {"gpus": 1}
    machine.has_driver().has(libraries=PINS | {"transformers": "5.27.1"})
    assert machine.boot().state == "done"
    *_, apt, pip, _ = machine.calls
    assert " g++" in apt and pip.endswith(":9 transformers==5.8.1")


def test_free_disk_is_checked_first(machine):
    machine.order = {"free_disk_bytes": 1 << 60, "gpus": 1}
    failure = machine.boot().failure
    assert (failure.stage, failure.reason, machine.calls) == ("host", "no_disk", [])


def test_a_failed_install_is_ours(machine):
    failure = machine.boot(jail="none", pip="echo 429 >&2; false").failure
    assert (failure.stage, failure.reason, len(machine.calls)) == ("index", "install_failed", 1)


def test_an_examiner_that_dies_leaves_its_last_words(machine):
    failure = machine.has().boot(end=r"""printf '"odd" \\ \303\n words' >&2""").failure
    assert (failure.stage, failure.reason) == ("examiner", "lost")
    assert "odd" in failure.message and "words" in failure.message


def test_a_missing_interpreter_is_named(machine):
    (machine.folder / "venv/bin/python").unlink()
    assert "PRISM_POD_PYTHON" in machine.boot().failure.message


def test_a_429_from_the_dataset_host_is_a_dataset_failure(machine, answers):
    answers += [(429, b"rate limit")] * ATTEMPTS
    failure = machine.has().boot().failure
    assert (failure.stage, answers) == ("dataset", [])
    assert "429" in failure.message and "harness.examiner" not in machine.calls[-1]


def test_the_corpus_is_downloaded_again_until_it_is_whole(machine, answers):
    answers += [(200, CORPUS[:-1]), (429, b""), (200, CORPUS)]
    assert machine.has().boot().state == "done"
    assert (Host.read(machine.run.host).corpus.read_bytes(), answers) == (CORPUS, [])
    assert CORPUS not in (machine.folder / "tar").read_bytes()


def test_the_shipment_holds_all_of_the_harness_and_an_audit_needs_no_corpus(machine):
    (machine.folder / "inputs" / "checkpoint").mkdir()
    assert machine.has().boot("exam").state == "done"
    with tarfile.open(machine.folder / "tar") as tar:
        names = {Path(name) for name in tar.getnames()}
    assert {path.relative_to(ROOT) for path in ROOT.glob("harness/**/*.py")} <= names
    assert Path("run/checkpoint") in names and Path("run/corpus.parquet") not in names


def test_a_pod_gets_the_versions_that_are_tested():
    tested = (ROOT / "constraints.txt").read_text().splitlines()
    assert {f"{name}=={pin}" for name, pin in PINS.items()} <= set(tested)
