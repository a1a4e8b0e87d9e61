"""Records a submission's score, which puts it in the outbox, and registers its architecture."""

import hashlib

from prism_core.intake import file_class
from prism_core.lifecycle import OPERATOR, SlotState, Status
from prism_core.outcome import NoScore, Score
from prism_core.scoring.final import Rule, Scored
from prism_core.submission import Json, Labels, Submission
from prism_resources.deployment import Deployment
from prism_resources.runs import Run
from prism_resources.store import Transaction
from prism_resources.store.scores import Scale
from prism_services.foundations.rules import rule_in_force, rule_of_score
from prism_services.grading.measurements import labels_of, score_under
from prism_services.runs.steps import fail, step


def score(deployment: Deployment, submission_id: str) -> Submission:
    """Scores a graded and reviewed run. A submission in any other state is returned as it is."""
    with step(deployment, submission_id) as (submission, run):
        if run is None or submission.status is not Status.SCORING:
            return submission
        with deployment.store.read() as tx:
            metrics, verdict = tx.runs.metrics(run.id), tx.runs.verdict(submission_id, run.id)
        if metrics is None or verdict is None:
            return submission
        digest = architecture_of(deployment, submission_id)  # runs git, so not under the write lock
        with deployment.store.write() as tx:
            rule = rule_in_force(deployment.settings, tx)
            private = deployment.settings.requires_private
            document = metrics.to_json()
            scored = score_under(rule, submission_id, document, verdict, require_private=private)
            if isinstance(scored.outcome, NoScore):
                tx.runs.update(run.id, state="failed")
                fail(tx, submission, OPERATOR, str(scored.why), retry=False)
                return tx.submissions.get(submission_id)
            detail = {
                "agentic": verdict.model_dump(mode="json"),
                "scoring_mode": rule.mode,
                "scoring_version": rule.version,
            }
            error = None if verdict.is_clean else verdict.rationale
            tx.submissions.move(submission_id, Status.TERMINATED, detail, error_detail=error)
            labels = labels_of(submission.profile, metrics, verdict)
            labels = labels.model_copy(update={"verified": is_verified(tx, run)})
            record_score(tx, submission_id, rule, scored, labels)
            if not verdict.is_clean:
                tx.slots.settle(submission_id, SlotState.REJECTED)
            elif scored.outcome != Score(0):
                register_architecture(tx, submission_id, digest)
            return tx.submissions.get(submission_id)


def is_verified(tx: Transaction, run: Run) -> bool:
    """Whether the operator's own compute made the run, under the terms that are in force."""
    terms = tx.terms.get()
    return run.payer == "operator" and terms is not None and run.terms_id == terms.id


def score_again(
    tx: Transaction, submission_id: str, *, sealed_loss: float | None, **labels: object
) -> None:
    """Records a score anew under its own rule, for a new sealed loss, verdict or label."""
    row, run = tx.submissions.get(submission_id), tx.runs.latest(submission_id)
    assert run is not None and row.labels is not None
    metrics, verdict = tx.runs.metrics_json(run.id), tx.runs.verdict(submission_id, run.id)
    assert metrics is not None and verdict is not None
    rule = rule_of_score(tx, submission_id)
    scored = score_under(
        rule, submission_id, metrics, verdict, require_private=False, sealed_loss=sealed_loss
    )
    if isinstance(row.outcome, NoScore):  # only a rescoring may give it a score back
        scored = Scored(row.outcome)
    record_score(tx, submission_id, rule, scored, row.labels.model_copy(update=labels), sealed_loss)


def record_score(
    tx: Transaction,
    submission_id: str,
    rule: Rule,
    scored: Scored,
    labels: Labels,
    sealed_loss: float | None = None,
) -> None:
    tx.scores.record(
        submission_id,
        scored.outcome,
        mode=rule.mode,
        labels=labels,
        anchor_version=scale_of(rule).anchor_version,
        composite=stored_composite(scored),
        sealed_loss=sealed_loss,
    )


def scale_of(rule: Rule) -> Scale:
    return Scale(rule.mode, rule.version, rule.anchors.version if rule.anchors else None)


def stored_composite(scored: Scored) -> Json | None:
    return scored.composite.model_dump(mode="json") if scored.composite else None


def architecture_of(deployment: Deployment, submission_id: str) -> str | None:
    """Returns a digest of the model code that a patch touched, or None if it touched none."""
    files = deployment.pin.check(deployment.store.bundle(submission_id)).files
    model_code = sorted(path for path in files if file_class(path) == "arch")
    listing = "".join(f"{path}\0{hashlib.sha256(files[path]).hexdigest()}\0" for path in model_code)
    return hashlib.sha256(listing.encode()).hexdigest() if model_code else None


def register_architecture(tx: Transaction, submission_id: str, digest: str | None) -> None:
    """The first clean, scored run of some model code owns that architecture."""
    if digest is not None:
        arch_id = tx.architectures.register(digest, submission_id)
        tx.submissions.update(submission_id, arch_id=arch_id)
