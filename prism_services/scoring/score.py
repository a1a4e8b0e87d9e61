"""The last step of a submission: its score is recorded, and enters the outbox.

The architecture registry. The first clean, scored run of some model code owns it.
"""

import hashlib
from collections.abc import Mapping

from eval_packs.pack.tasks import task
from prism_core.intake import file_class
from prism_core.lifecycle import OPERATOR, SlotState, Status
from prism_core.outcome import NoScore, Score
from prism_core.review import Verdict
from prism_core.scoring.final import Rule, Scored, final_score
from prism_core.submission import Json, Labels, Submission
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_resources.store.scores import Scale
from prism_services.audit.queue import show_waits
from prism_services.foundations.rules import configured_rule
from prism_services.runs.steps import fail, step


def score(platform: Platform, submission_id: str) -> Submission:
    """Score a graded and reviewed run. A submission in any other state is returned as it is."""
    with step(platform, submission_id) as (submission, run), platform.store.write() as tx:
        if run is None or submission.status is not Status.SCORING:
            return submission
        metrics, verdict = tx.runs.metrics(run.id), tx.runs.verdict(submission_id, run.id)
        if metrics is None or verdict is None:
            return submission
        rule, private = configured_rule(platform, tx), platform.settings.requires_private
        scored = score_under(rule, submission_id, metrics, verdict, require_private=private)
        if isinstance(scored.outcome, NoScore):
            tx.runs.update(run.id, state="failed")
            fail(tx, submission, OPERATOR, str(scored.why), retry=False)
        else:
            detail = {
                "agentic": verdict.model_dump(mode="json"),
                "scoring_mode": rule.mode,
                "scoring_version": rule.version,
            }
            error = None if verdict.is_clean else verdict.rationale
            tx.submissions.move(submission_id, Status.TERMINATED, detail, error_detail=error)
            record_score(tx, submission_id, rule, scored, labels_of(submission, metrics, verdict))
            if not verdict.is_clean:
                tx.slots.settle(submission_id, SlotState.REJECTED)
            elif scored.outcome != Score(0):
                register_architecture(platform, tx, submission)
                show_waits(platform, tx)
        return tx.submissions.get(submission_id)


def score_under(
    rule: Rule, submission_id: str, metrics: Json, verdict: Verdict, *, require_private: bool
) -> Scored:
    """Every G2 task that the run's exam was to ask is required."""
    required = [task("g2", name).metric for name in metrics["battery"]["asked"]["g2_tasks"]]
    return final_score(
        submission_id,
        metrics,
        verdict,
        rule=rule,
        required=required,
        require_private=require_private,
    )


def record_score(
    tx: Transaction, submission_id: str, rule: Rule, scored: Scored, labels: Labels
) -> None:
    tx.scores.record(
        submission_id,
        scored.outcome,
        mode=rule.mode,
        labels=labels,
        anchor_version=scale_of(rule).anchor_version,
        composite=stored_composite(scored),
    )


def scale_of(rule: Rule) -> Scale:
    return Scale(rule.mode, rule.version, rule.anchors.version if rule.anchors else None)


def stored_composite(scored: Scored) -> Json | None:
    return scored.composite.model_dump(mode="json") if scored.composite else None


def labels_of(submission: Submission, metrics: Json, verdict: Verdict) -> Labels:
    return Labels(
        profile=submission.profile,
        pack_tier=metrics["eval_tier"],
        jailed=metrics["jail"] != "none",
        live=metrics["cheatguard"]["live"],
        attested=metrics["cheatguard"]["attested"],
        contamination_checked=metrics["battery"]["mirror_defence"]["contamination_checked"],
        reviewer=verdict.reviewer,
    )


def architecture_digest(files: Mapping[str, bytes]) -> str | None:
    """Over the model code that a patch touched. None if it touched none."""
    model_code = sorted(path for path in files if file_class(path) == "arch")
    listing = "".join(f"{path}\0{hashlib.sha256(files[path]).hexdigest()}\0" for path in model_code)
    return hashlib.sha256(listing.encode()).hexdigest() if model_code else None


def register_architecture(platform: Platform, tx: Transaction, submission: Submission) -> None:
    files = platform.pin.check(tx.submissions.bundle(submission.id)).files
    if digest := architecture_digest(files):
        tx.submissions.update(
            submission.id, arch_id=tx.architectures.register(digest, submission.id)
        )
