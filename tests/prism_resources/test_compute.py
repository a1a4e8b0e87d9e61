"""The conformance suite that every compute backend passes."""

import os
import signal
import subprocess
import time
from functools import partial

import psutil
import pytest

from harness.corpus import file_sha256
from harness.protocol.exam import Exam, Loss, Responses
from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.report import CheckpointIndex, TrainingReport
from prism_core.payer import RENTED
from prism_core.rounds import throwaway_round
from prism_resources.compute import TooLarge
from prism_services.runs.orders import make_order, staged_inputs, training_subject
from tests.fakes.lium import lium_platform  # noqa: F401
from tests.fakes.verda import verda_platform  # noqa: F401
from tests.support.sshd import pod_python, sshd  # noqa: F401
from tests.support.toys import toy

pytestmark = pytest.mark.slow
POD = "prism-test-1"
HANGS = "def train(model, ctx):\n    next(ctx['train_stream'])\n    __import__('time').sleep(500)"
REPORTS = "def train(model, ctx):\n    fit(model, ctx)\n    return {'seed': ctx['seed']}"
ORDERED = {"seed_override": 4242, "max_train_steps": 7}


@pytest.fixture
def local_platform(make_platform):
    platform = make_platform(**ORDERED)
    return platform, platform.compute.own


@pytest.fixture
def ssh_platform(sshd, make_platform, tmp_path):  # noqa: F811
    python = pod_python(tmp_path)
    found = subprocess.run([python, "-P", "-c", "import harness"], capture_output=True, text=True)
    assert "No module named 'harness'" in found.stderr
    platform = make_platform(**{**sshd.settings, "pod_python": python}, compute="ssh", **ORDERED)
    return platform, platform.compute.own


@pytest.fixture(params=["local", "ssh", "lium", "verda"])
def backend(request):
    platform, compute = request.getfixturevalue(f"{request.param}_platform")
    assert compute.name == request.param
    return platform, compute


def put_exam(platform, compute):
    with platform.home.scratch() as scratch:
        Exam(requests=[Loss(id="a", text="The cat sat on the mat.")]).write(scratch / "exam.json")
        compute.put_exam(POD, scratch / "exam.json")


def start_training(platform, compute, bundle):
    order = make_order(platform, training_subject(platform, bundle), throwaway_round(), POD)
    for _ in range(2):  # every call is safe to repeat
        compute.rent(POD)
        while (machine := compute.boot(POD)).state == "running":
            time.sleep(0.1)
        assert machine.state == "done", machine
        with staged_inputs(platform, order, bundle) as run:
            compute.provide(POD, run.root)
        if compute.takes_exam_first:
            put_exam(platform, compute)
        compute.start(POD, "train")


def wait(compute, phase, until=lambda pod: pod.state != "running"):
    while not until(pod := compute.poll(POD, phase)):
        assert pod.state == "running", pod
        time.sleep(0.25)
    return pod


def test_a_pod_trains_as_ordered_then_sits_an_exam_and_is_released(backend, tmp_path):
    platform, compute = backend
    start_training(platform, compute, toy(REPORTS))
    assert (pod := wait(compute, "train")).state == "done", pod
    compute.start(POD, "train")
    assert compute.poll(POD, "train").state == "done"
    assert compute.fetch(POD, "results/training.json", tmp_path / "training.json")
    report = TrainingReport.read(tmp_path / "training.json")
    assert report.budget.steps == report.budget.steps_cap == platform.recipe.max_train_steps
    assert report.train_metrics["seed"] == platform.recipe.seed
    assert report.jail != "none"
    is_examined = compute.fetch(POD, "results/responses.json", tmp_path / "responses.json")
    assert is_examined == compute.takes_exam_first

    assert compute.fetch(POD, f"checkpoint/{CHECKPOINT_INDEX}", tmp_path / "index")
    assert file_sha256(tmp_path / "index") == report.checkpoint_sha256
    shard = CheckpointIndex.read(tmp_path / "index").shards[0]
    fetch_shard = partial(compute.fetch, POD, f"checkpoint/{shard.name}", tmp_path / "shard")
    if compute.takes_exam_first:
        assert not fetch_shard()
    else:
        with pytest.raises(TooLarge):
            fetch_shard(max_bytes=shard.bytes - 1)
        assert fetch_shard(max_bytes=shard.bytes)
        assert file_sha256(tmp_path / "shard") == shard.sha256

    for _ in range(2):
        put_exam(platform, compute)
        compute.start(POD, "exam")
    assert (pod := wait(compute, "exam")).state == "done", pod
    assert compute.fetch(POD, "results/responses.json", tmp_path / "responses.json")
    assert Responses.read(tmp_path / "responses.json").answers["a"].nats > 0

    assert compute.pods() == [POD]
    compute.release(POD)
    compute.release(POD)
    assert compute.pods() == []
    assert (compute.rental(POD) is not None) == (compute.name in RENTED)


def test_a_pod_that_does_not_exist_is_lost_and_never_done(backend, tmp_path):
    _, compute = backend
    assert compute.poll(POD, "train").failure.reason == "lost"
    assert not compute.fetch(POD, "results/training.json", tmp_path / "training.json")
    assert compute.rental(POD) is None
    compute.release(POD)
    assert compute.pods() == []


@pytest.mark.parametrize("end", ["release", "kill"])
def test_no_process_of_a_local_pod_outlives_its_examiner(platform, end):
    compute = platform.compute.own
    start_training(platform, compute, toy(HANGS))
    wait(compute, "train", lambda pod: "step 1 " in pod.detail)
    examiner = psutil.Process(int((platform.home.root / "pods" / POD / "train.pid").read_text()))
    inmates = examiner.children(recursive=True)
    assert len(inmates) >= 2
    if end == "kill":
        os.kill(examiner.pid, signal.SIGKILL)
        assert wait(compute, "train").failure.reason == "lost"
    else:
        compute.release(POD)
    _, alive = psutil.wait_procs(inmates, timeout=10)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
