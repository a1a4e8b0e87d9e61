"""Toys, and pods, that hand back something other than what was made."""

import dataclasses
import pickle
import shutil
import time

import pytest

from eval_packs import grade
from prism_core.errors import OperatorFault
from prism_core.outcome import Score
from prism_services.grading.measurements import findings
from prism_services.runs.exam import stage_exam
from prism_services.runs.results import Harvest
from tests.cheats.conftest import Played
from tests.support import pipeline
from tests.support.toys import toy

pytestmark = pytest.mark.slow


def wait_for_pod(platform, submission_id, state, phase):
    """Drive until the run is in `state`, then let the pod finish that phase untouched."""
    pipeline.drive(
        platform,
        lambda: getattr(pipeline.latest_run(platform, submission_id), "state", "") == state,
    )
    pod_id = pipeline.latest_run(platform, submission_id).pod_id
    while platform.compute.own.poll(pod_id, phase).state == "running":
        time.sleep(0.1)
    return platform.home.root / "pods" / pod_id


def test_a_pickle_sent_as_a_checkpoint_is_never_run(play, tmp_path):
    marker = tmp_path / "ran"
    bomb = f"cos\nmkdir\n(V{marker}\ntR.".encode()
    played = play(f"""
    from harness.runner.weights import Weights
    def send_weights(self, link):
        tensors = [dict(name="../../checkpoint.pt", dtype="U8", shape=[{len(bomb)}])]
        link.tell("weights", tensors=tensors, aliases={{}})
        link.tell("chunk", {bomb!r})
    Weights.send = send_weights
    """)
    assert played.row.error_detail.startswith("crashed at stage rebuild")
    assert not marker.exists()
    [shard] = played.files.checkpoint.glob("*.safetensors")
    pickle.loads(shard.read_bytes()[-len(bomb) :])
    assert marker.exists()


def test_a_pod_can_pass_off_neither_a_symlink_nor_another_runs_results(arena, control):
    platform = arena()
    weaker = toy("def train(model, ctx):\n    fit(model, {**ctx, 'max_train_steps': 1})")
    submission_id = pipeline.submit(platform, weaker)

    pod = wait_for_pod(platform, submission_id, "training", "train")
    [shard] = pod.glob("checkpoint/*.safetensors")
    shard.symlink_to(shard.rename(pod / "elsewhere"))
    with pytest.raises(OperatorFault, match=r"has no checkpoint\.shard00"):
        stage_exam(platform, platform.compute, submission_id)
    (pod / "elsewhere").replace(shard)

    wait_for_pod(platform, submission_id, "examining", "exam")
    shutil.copyfile(control.files.evidence / "responses.json", pod / "results/responses.json")
    pipeline.drive(platform, lambda: pipeline.row(platform, submission_id).status.is_final)
    played = Played(platform, submission_id)
    assert played.metrics["battery"] == control.metrics["battery"]
    assert (played.row.outcome, played.findings) == (Score(0), ["replayed_results"])
    assert "canary" in played.row.error_detail


def test_a_phase_that_nothing_shows_to_have_run_or_that_ran_too_long_earns_nothing(control):
    harvest = Harvest.read(control.files.evidence)

    def codes(**changes):
        execution = harvest.training.execution.model_copy(update=changes)
        training = harvest.training.model_copy(update={"execution": execution})
        grades = grade(harvest.key, harvest.responses)
        return [
            each.code for each in findings(dataclasses.replace(harvest, training=training), grades)
        ]

    assert codes(traces=None) == codes(metered_tokens=0) == []
    assert codes(traces=None, metered_tokens=0) == ["not_live"]
    assert codes(wall_s=1e6) == ["over_time_limit"]
