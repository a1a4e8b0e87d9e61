"""A submission's whole path on the Verda stand-in, which runs the real job command."""

import json
import logging
import tarfile

import pytest

from prism_core.errors import OperatorFault
from prism_core.lifecycle import SlotState, Status
from prism_core.outcome import Score
from prism_services.audit.verification import audit_now
from prism_services.evidence.verify import verify_submission
from prism_services.runs.schedule import give_up
from tests.fakes.verda import PAYER, FakeVerda, verda_platform  # noqa: F401
from tests.support import pipeline
from tests.support.toys import toy

pytestmark = pytest.mark.slow


def exam_tries(platform, submission_id):
    with platform.store.read() as tx:
        return len(tx.slots.tries(tx.submissions.get(submission_id).owner, "exam", since_ms=0))


def scored(platform):
    submission_id = pipeline.submit(platform, toy(), payer=PAYER)

    def has_ended_once():
        row = pipeline.row(platform, submission_id)
        return row.status.is_final or row.attempt > 1

    pipeline.drive(platform, has_ended_once)
    row = pipeline.row(platform, submission_id)
    assert row.status is Status.TERMINATED, pipeline.events(platform, submission_id)[-1]
    assert isinstance(row.outcome, Score) and not row.is_verified
    return submission_id


def test_one_job_makes_a_claim_and_moves_no_weights(make_platform, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    with FakeVerda(tmp_path / "verda") as verda:
        platform = make_platform(**verda.settings(), eval_groups="g2,g6")
        verda.lose = ["create", "job"]
        submission_id = scored(platform)
        assert verda.deployments == {} and verda.lose == []

    run = pipeline.latest_run(platform, submission_id)
    assert (run.backend, run.checkpoint_sha256) == ("verda", None)
    assert run.cost_usd == pytest.approx(run.rental.cost_usd(run.released_at_ms), rel=0.05)
    assert "org.g6." in json.dumps(pipeline.metrics(platform, submission_id))
    assert "no checkpoint" in verify_submission(platform, submission_id).summary
    assert exam_tries(platform, submission_id) == 0

    (job,) = verda.jobs
    with tarfile.open(job.request) as archive:
        assert "run/exam.json" in archive.getnames()
        assert not [name for name in archive.getnames() if name.endswith("/key.json")]
    assert "planted-verda" not in json.dumps(job.environment) + caplog.text
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {job.request, job.reply} <= set(files)
    assert [path for path in files if path.suffix == ".safetensors"] == []
    assert [path for path in files if b"planted-verda" in path.read_bytes()] == []


@pytest.mark.long
def test_the_claim_is_verified_from_its_patch(verda_platform):  # noqa: F811
    platform, _ = verda_platform
    submission_id = scored(platform)
    audit = audit_now(platform, platform.audit_compute, submission_id, retrain=True)
    assert audit.state == "passed" and pipeline.row(platform, submission_id).is_verified
    assert "The checkpoint, the seeds" in verify_submission(platform, submission_id).summary


def test_an_exam_that_never_left_is_no_try(verda_platform):  # noqa: F811
    platform, _ = verda_platform
    platform.verda.max_bytes = 1000
    submission_id = pipeline.submit(platform, toy(), payer=PAYER)
    with pytest.raises(OperatorFault, match="takes no job"):
        pipeline.drive(platform, lambda: pipeline.row(platform, submission_id).status.is_final)
    give_up(platform, platform.compute, submission_id, attempt=1, failing_step="start")
    assert "takes no job" in pipeline.row(platform, submission_id).error_detail
    assert pipeline.slot(platform, submission_id).state is SlotState.OPEN
    assert (exam_tries(platform, submission_id), platform.verda.deployments) == (0, {})


def test_lost_jobs_are_one_try_and_are_trained_again(verda_platform):  # noqa: F811
    platform, _ = verda_platform
    verda, verda.hold = platform.verda, True
    submission_id = pipeline.submit(platform, toy(), payer=PAYER)
    pipeline.drive(platform, lambda: verda.jobs)
    for count in (2, 3):
        verda.vanish(verda.jobs[-1].deployment)
        pipeline.drive(platform, lambda count=count: len(verda.jobs) == count)
    assert pipeline.slot(platform, submission_id).state is SlotState.REGISTERED
    assert exam_tries(platform, submission_id) == 1
