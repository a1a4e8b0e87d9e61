"""A host that cannot do the job is the operator's fault, and is found before miner code runs."""

import pytest

from harness.protocol.exam import Exam
from prism_core.lifecycle import MAX_AUTO_RETRIES
from prism_core.outcome import NoScore, Reason
from prism_core.payer import LiumPayer
from prism_core.recipe import DEV, RECIPES
from prism_resources.settings import Settings
from prism_services.runs import orders
from prism_services.runs.checkpoints import staged_checkpoint
from prism_services.runs.driver import JobFailed, attended_pod
from tests.fakes.container import needs_root
from tests.fakes.lium import KEY, FakeLium
from tests.support import pipeline
from tests.support.toys import toy

pytestmark = pytest.mark.slow


@pytest.fixture
def needing_a_gpu(monkeypatch):
    def swap():
        monkeypatch.setitem(RECIPES, "dev", DEV.model_copy(update={"needs_gpu": True}))

    return swap


def assert_ours(platform, row, cause):
    assert row.error_detail.startswith(cause) and row.outcome == NoScore(Reason.CHALLENGE_INTERNAL)
    assert (row.retry_count, pipeline.slot(platform, row.id).state) == (MAX_AUTO_RETRIES, "open")


def test_live_needs_its_gpus_and_its_published_digest_does_not_say_so():
    live = Settings(profile="live", pod_gpu_count=2)
    assert (live.gpus_needed, Settings().gpus_needed) == (2, 0)
    assert live.recipe.digest == live.recipe.model_copy(update={"needs_gpu": False}).digest


def test_no_run_falls_back_to_this_machines_cpu(make_platform, needing_a_gpu):
    needing_a_gpu()
    platform = make_platform()
    row = pipeline.run(platform, toy())
    assert_ours(platform, row, "no_gpu at stage host")
    assert "can use 0 GPUs, and a run needs 1" in row.error_detail


@needs_root
def test_a_pod_whose_gpu_only_shows_in_nvidia_smi_is_left_for_the_next_offer(
    tmp_path, make_platform, needing_a_gpu
):
    needing_a_gpu()
    with FakeLium(tmp_path / "lium", containers=True) as lium:
        platform = make_platform(**lium.settings(), pod_poll_s=0.1)
        entry = pipeline.submit(platform, toy(), payer=LiumPayer(api_key=KEY))
        pipeline.drive(platform, lambda: len(lium.rents) == 2)
        first, second = lium.rents
        assert first.deleted and first.executor is not second.executor
        failed = [each for each in pipeline.events(platform, entry) if each.stage == "failed"]
        assert failed[0].detail["error"].startswith("no_gpu at stage host")


def test_a_kept_checkpoint_is_not_audited_on_the_cpu(make_platform, needing_a_gpu):
    entry = pipeline.run(make_platform(), toy()).id
    needing_a_gpu()
    platform = make_platform()
    with (
        staged_checkpoint(platform, entry) as (inputs, _),
        attended_pod(platform.settings, platform.audit_compute, inputs, lambda _: None) as pod,
        pytest.raises(JobFailed, match="no_gpu at stage host"),
    ):
        pod.run_exam(Exam(requests=[]))


def test_a_disk_too_small_for_the_snapshots_is_found_first(make_platform):
    platform = make_platform(eval_groups=None, test_max_params=1 << 48)
    subject = orders.training_subject(platform, toy())
    assert orders.disk_needed(subject) > 12 * 4 << 48
    assert_ours(platform, pipeline.run(platform, toy()), "no_disk at stage host")
