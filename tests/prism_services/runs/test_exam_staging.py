"""The exam starts on the checkpoint's hash, and the weights come home while it runs."""

import pytest

from harness.corpus import file_sha256
from harness.protocol.layout import CHECKPOINT_INDEX
from prism_core.errors import OperatorFault
from prism_resources.checkpoints import BadArtifact
from prism_services.runs.checkpoints import verify_parked
from prism_services.runs.driver import Pod
from prism_services.runs.exam import send_exam
from prism_services.runs.pods import keep_evidence, release
from tests.support.checkpoints import open_run, write_checkpoint
from tests.support.pods import Pods

SHARDS = [f"checkpoint.shard{number:02}.safetensors" for number in range(3)]


class BreaksAtTheSecondShard(Pods):
    def __init__(self, files):
        super().__init__(files)
        self.log, self.is_broken = [], True

    def start(self, pod_id, phase):
        self.log.append(phase)

    def fetch(self, pod_id, name, destination, *, max_bytes=None):
        if self.is_broken and name.endswith(SHARDS[1]):
            raise OperatorFault("the connection was lost")
        self.log.append(name.removeprefix("checkpoint/"))
        return super().fetch(pod_id, name, destination)


@pytest.fixture
def broken_pull(make_platform, tmp_path):
    platform = make_platform()
    write_checkpoint(tmp_path / "pod/checkpoint", [4, 5, 6])
    run, pods = open_run(platform), BreaksAtTheSecondShard(tmp_path / "pod")
    pods.rent(run.pod_id)
    platform.compute.own, pod = pods, Pod(pods, run.pod_id, platform.settings)
    with pytest.raises(OperatorFault, match="connection"):
        send_exam(platform, pod, run)
    with platform.store.read() as tx:
        return platform, pod, tx.runs.get(run.id)


def test_the_exam_starts_before_any_shard_and_a_broken_pull_resumes(broken_pull):
    platform, pod, run = broken_pull
    pods, files = pod.compute, platform.home.run_files(run)
    assert pods.log == [CHECKPOINT_INDEX, "exam", SHARDS[0]] and not files.checkpoint.exists()
    assert run.checkpoint_sha256 == file_sha256(pods.files / "checkpoint" / CHECKPOINT_INDEX)
    (files.incoming / ".staging-of-a-killed-download").mkdir()
    pods.log, pods.is_broken = [], False
    assert send_exam(platform, pod, run).state == "examining"
    assert pods.log == ["exam", *SHARDS[1:], "tokenizer.json"]
    assert verify_parked(platform.home, run).n_params == 15 and not files.incoming.exists()


def test_weights_that_change_once_the_exam_is_known_are_never_parked(broken_pull, tmp_path):
    platform, pod, run = broken_pull
    write_checkpoint(tmp_path / "later/checkpoint", [4, 5, 6], fill=b"\2")
    pod.compute.files, pod.compute.is_broken = tmp_path / "later", False
    for why in ("does not match its index", "not the one that this run was examined on"):
        with pytest.raises(BadArtifact, match=why):
            send_exam(platform, pod, run)
    assert not platform.home.run_files(run).checkpoint.exists()


def test_a_run_that_ends_during_the_pull_keeps_its_index_as_evidence_and_no_shard(broken_pull):
    platform, pod, run = broken_pull
    keep_evidence(platform.home, pod.compute, run)
    release(platform, platform.compute, run)
    files = platform.home.run_files(run)
    assert file_sha256(files.evidence / CHECKPOINT_INDEX) == run.checkpoint_sha256
    assert not files.incoming.exists()
