"""A submission's whole path on the Verda stand-in, which runs the real job command."""

import json
import logging
import tarfile

import pytest

from harness.examiner.train.checkpoint import open_checkpoint
from prism_core.lifecycle import Status
from prism_core.outcome import Score
from tests.fakes.verda import PAYER, FakeVerda
from tests.support import pipeline
from tests.support.toys import toy

pytestmark = pytest.mark.slow


def members(job):
    with tarfile.open(job.request) as archive:
        return set(archive.getnames())


def test_a_submission_is_trained_and_examined_in_two_jobs(make_platform, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    with FakeVerda(tmp_path / "verda") as verda:
        platform = make_platform(**verda.settings(), eval_groups="g2,g6")
        verda.lose = ["create", "job", "job"]
        submission_id = pipeline.submit(platform, toy(), payer=PAYER)

        def has_ended_once():
            row = pipeline.row(platform, submission_id)
            return row.status.is_final or row.attempt > 1

        pipeline.drive(platform, has_ended_once)
        row = pipeline.row(platform, submission_id)
        assert row.status is Status.TERMINATED, pipeline.events(platform, submission_id)[-1]
        assert isinstance(row.outcome, Score)
        assert verda.deployments == {} and verda.lose == []

    run = pipeline.latest_run(platform, submission_id)
    assert run.backend == "verda"
    assert open_checkpoint(platform.home.run_files(run).checkpoint).n_params > 0
    assert "org.g6." in json.dumps(pipeline.metrics(platform, submission_id))

    train, exam = verda.jobs
    assert train.environment["HOME"] != exam.environment["HOME"]
    carried = {"run/exam.json", "run/checkpoint", "run/snapshots/00", "run/token_counts.npy"}
    assert carried <= members(exam) and not carried & members(train)
    assert not [name for name in members(exam) if name.endswith("/key.json")]

    assert "planted-verda" not in json.dumps([train.environment, exam.environment]) + caplog.text
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {train.request, exam.reply} <= set(files)
    assert [path for path in files if b"planted-verda" in path.read_bytes()] == []
