"""The conformance suite that every compute backend passes."""

import os
import signal
import time

import psutil
import pytest

from harness.protocol.exam import Exam, Loss, Responses
from harness.protocol.report import TrainingReport
from prism_core.rounds import throwaway_round
from prism_services.orders import make_order, staged_inputs, submitted
from tests.toys import toy

pytestmark = pytest.mark.slow
POD = "prism-test-1"
HANGS = "def train(model, ctx):\n    next(ctx['train_stream'])\n    __import__('time').sleep(500)"


@pytest.fixture(params=["local"])
def compute(request, platform):
    assert platform.compute.name == request.param
    return platform.compute


def start_training(platform, compute, bundle):
    order = make_order(platform, submitted(platform, bundle), throwaway_round(), POD)
    for _ in range(2):  # every call is safe to repeat
        with staged_inputs(platform, order, bundle) as run:
            compute.provide(POD, run.root)
        compute.start(POD, "train")


def wait(compute, phase, until=lambda pod: pod.state != "running"):
    while not until(pod := compute.poll(POD, phase)):
        assert pod.state == "running", pod
        time.sleep(0.1)
    return pod


def test_a_pod_trains_then_sits_an_exam_and_is_released(platform, compute, tmp_path):
    start_training(platform, compute, toy())
    assert wait(compute, "train").state == "done"
    compute.start(POD, "train")
    assert compute.poll(POD, "train").state == "done"
    assert compute.fetch(POD, "results/training.json", tmp_path / "training.json")
    assert TrainingReport.read(tmp_path / "training.json").budget.steps == 8
    assert not compute.fetch(POD, "results/responses.json", tmp_path / "responses.json")

    Exam(requests=[Loss(id="a", text="The cat sat on the mat.")]).write(tmp_path / "exam.json")
    compute.put_exam(POD, tmp_path / "exam.json")
    compute.start(POD, "exam")
    assert wait(compute, "exam").state == "done"
    assert compute.fetch(POD, "results/responses.json", tmp_path / "responses.json")
    assert Responses.read(tmp_path / "responses.json").answers["a"].nats > 0

    assert compute.pods() == [POD]
    compute.release(POD)
    compute.release(POD)
    assert compute.pods() == []


def test_a_pod_that_does_not_exist_is_lost_and_never_done(compute):
    assert compute.poll(POD, "train").failure.reason == "lost"


@pytest.mark.parametrize("end", ["release", "kill"])
def test_no_process_of_a_local_pod_outlives_its_examiner(platform, end):
    compute = platform.compute
    start_training(platform, compute, toy(HANGS))
    wait(compute, "train", lambda pod: "step 1 " in pod.detail)
    examiner = psutil.Process(int((platform.home / "pods" / POD / "train.pid").read_text()))
    inmates = examiner.children(recursive=True)
    assert len(inmates) >= 2
    if end == "kill":
        os.kill(examiner.pid, signal.SIGKILL)
        assert wait(compute, "train").failure.reason == "lost"
    else:
        compute.release(POD)
    _, alive = psutil.wait_procs(inmates, timeout=10)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
