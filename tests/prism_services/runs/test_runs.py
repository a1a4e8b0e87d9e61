"""Whole runs of tiny submissions, through the services and a real jail."""

import json
from pathlib import Path
from typing import get_args

import pytest

from prism_core.lifecycle import SlotState, Status
from prism_core.outcome import NoScore, Reason, Score
from prism_resources import evidence
from prism_services.runs.schedule import Due, Step
from tests.support import pipeline
from tests.support.toys import toy

pytestmark = pytest.mark.slow
NO_SCORE = NoScore(Reason.CHALLENGE_INTERNAL)


def stages(platform, submission_id):
    with platform.store.read() as tx:
        return [event.stage for event in tx.submissions.events(submission_id)]


def test_an_honest_run_is_scored_and_repeating_its_steps_changes_nothing(platform):
    submission_id = pipeline.submit(platform, toy())
    pipeline.drive(
        platform,
        lambda: getattr(pipeline.latest_run(platform, submission_id), "state", "") == "examining",
    )
    run = pipeline.latest_run(platform, submission_id)
    on_pod = b"".join(
        path.read_bytes()
        for path in (platform.home.root / "pods" / run.pod_id).glob("*.json")
    )  # fmt: skip
    with platform.store.read() as tx:
        seed = tx.rounds.get(run.round).seed
    assert b"requests" in on_pod
    assert not [
        secret for secret in (b'"gold"', b"hellaswag", seed.hex().encode()) if secret in on_pod
    ]

    pipeline.drive(platform, lambda: pipeline.row(platform, submission_id).status.is_final)
    row, metrics = pipeline.row(platform, submission_id), pipeline.metrics(platform, submission_id)
    assert stages(platform, submission_id) == [
        "queued", "similarity", "llm_review", "provisioning", "running", "scoring", "terminated",
    ]  # fmt: skip
    accuracies = [m["value"] for key, m in metrics["battery"]["metrics"].items() if ".g2." in key]
    assert len(accuracies) == 8
    assert row.outcome.value == pytest.approx(1e6 * sum(accuracies) / 8, abs=0.5)
    assert (metrics["tokens_seen"], row.n_params) == (
        8 * 16 * 32,
        33 * metrics["tokenizer"]["vocab_size"],
    )
    assert (row.labels.reviewer, row.labels.jailed, row.labels.audited) == ("offline", True, False)
    assert platform.compute.own.pods() == []

    for step in get_args(Step):
        pipeline.take(platform, Due(step, row, None))
    assert pipeline.row(platform, submission_id).outcome == row.outcome
    assert (pipeline.latest_run(platform, submission_id).id, platform.compute.own.pods()) == (
        run.id,
        [],
    )
    assert len(stages(platform, submission_id)) == 7

    responses = platform.home.run_files(run).evidence / "responses.json"
    responses.chmod(0o644)
    responses.write_text(json.dumps(json.loads(responses.read_text())))
    with pytest.raises(evidence.BadEvidence, match=r"responses\.json has changed"):
        pipeline.grade_run(platform, submission_id)


def test_a_crash_in_train_shows_the_log_and_leaves_the_slot_open(platform):
    row = pipeline.run(
        platform, toy("def train(model, ctx):\n    print('my last words')\n    1 / 0")
    )
    assert (row.status, row.outcome, row.retry_count) == (Status.FAILED, NO_SCORE, 0)
    assert "crashed at stage train: ZeroDivisionError" in row.error_detail
    assert "my last words" in row.error_detail
    assert pipeline.slot(platform, row.id).state is SlotState.OPEN
    assert platform.compute.own.pods() == []


def test_a_model_that_ends_its_own_exam_cannot_quote_it(platform):
    quoting = """
    class Quoting(Bigram):
        def forward(self, ids):
            if not self.training and ids.shape[0] > 4:  # past the runner's own trial inputs
                raise SystemExit("a question")
            return super().forward(ids)

    def build_model(ctx):
        return Quoting(ctx["vocab_size"])
    """
    row = pipeline.run(platform, toy(quoting))
    assert (row.status, row.outcome) == (Status.FAILED, NO_SCORE)
    assert "stage battery" in row.error_detail and "a question" not in row.error_detail
    assert pipeline.slot(platform, row.id).state is SlotState.BLOCKED


def test_a_fault_of_ours_is_retried_three_times_and_never_costs_the_slot(make_platform):
    platform = make_platform()
    platform.default_tokenizer(platform.corpus)
    Path(platform.corpus.path).unlink()
    row = pipeline.run(platform, toy())
    assert (row.status, row.outcome, row.retry_count) == (Status.FAILED, NO_SCORE, 3)
    assert "bad_corpus" in row.error_detail
    assert stages(platform, row.id).count("llm_review") == 1
    assert pipeline.slot(platform, row.id).state is SlotState.OPEN


def test_forged_metrics_are_rejected_before_any_pod(make_platform):
    platform = make_platform(source_screens=True)
    row = pipeline.run(platform, toy("print('METRICS_JSON={}')"))
    assert (row.status, row.outcome) == (Status.REJECTED, Score(0))
    assert pipeline.latest_run(platform, row.id) is None
    assert pipeline.slot(platform, row.id).state is SlotState.REJECTED
