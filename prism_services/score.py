"""The last step of a submission: its score is recorded, and enters the outbox."""

from eval_packs.tasks import task
from prism_core.lifecycle import OPERATOR, SlotState, Status
from prism_core.outcome import NoScore
from prism_core.review import Verdict
from prism_core.scoring.final import SCORING_VERSIONS, ScoringMode, final_score
from prism_core.submission import Json, Labels, Submission
from prism_resources.platform import Platform
from prism_services.steps import fail, step

MODE: ScoringMode = "benchmarks"


def score(platform: Platform, submission_id: str) -> Submission:
    """Score a graded and reviewed run. A submission in any other state is returned as it is."""
    with step(platform, submission_id) as (submission, run), platform.store.write() as tx:
        if run is None or submission.status is not Status.SCORING:
            return submission
        metrics, verdict = tx.runs.metrics(run.id), tx.runs.verdict(submission_id, run.id)
        if metrics is None or verdict is None:
            return submission
        required = [task("g2", name).metric for name in metrics["battery"]["asked"]["g2_tasks"]]
        outcome = final_score(metrics, verdict, required=required)
        if isinstance(outcome, NoScore):
            tx.runs.update(run.id, state="failed")
            fail(tx, submission, OPERATOR, "the exam lacked a task that is scored", retry=False)
        else:
            detail = {
                "agentic": verdict.model_dump(mode="json"),
                "scoring_mode": MODE,
                "scoring_version": SCORING_VERSIONS[MODE],
            }
            error = None if verdict.is_clean else verdict.rationale
            tx.submissions.move(submission_id, Status.TERMINATED, detail, error_detail=error)
            labels = _labels(submission, metrics, verdict)
            tx.scores.record(submission_id, outcome, mode=MODE, labels=labels)
            if not verdict.is_clean:
                tx.slots.settle(submission_id, SlotState.REJECTED)
        return tx.submissions.get(submission_id)


def _labels(submission: Submission, metrics: Json, verdict: Verdict) -> Labels:
    return Labels(
        profile=submission.profile,
        pack_tier=metrics["eval_tier"],
        jailed=metrics["jail"] != "none",
        live=metrics["cheatguard"]["live"],
        attested=metrics["cheatguard"]["attested"],
        contamination_checked=metrics["battery"]["mirror_defence"]["contamination_checked"],
        reviewer=verdict.reviewer,
    )
