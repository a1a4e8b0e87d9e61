import pytest

from harness.protocol.report import Failure
from prism_core.lifecycle import OPERATOR, TRAIN_SCRIPT, Status
from prism_services.runs.results import TRAIN_LOG
from prism_services.runs.steps import settle_failure
from tests.support.rows import add_row


@pytest.mark.parametrize(("stage", "fault"), [("dataset", OPERATOR), ("train", TRAIN_SCRIPT)])
def test_the_stage_decides_whatever_the_log_says(platform, tmp_path, stage, fault):
    words = "429 Too Many Requests: rate limit, no capacity"
    (tmp_path / TRAIN_LOG).write_text(words)
    with platform.store.write() as tx:
        id = add_row(tx, status=Status.RUNNING)
        failure = Failure(stage=stage, reason="crashed", message=words)
        settle_failure(tx, tx.submissions.get(id), failure, tmp_path)
        [failed] = [each for each in tx.submissions.events(id) if each.stage is Status.FAILED]
    assert failed.detail["class"] == fault.name
