"""Decides what anyone may see of a submission, and from when."""

from prism_core.lifecycle import Status
from prism_core.submission import Json, Submission
from prism_resources.runs import Run
from prism_resources.store import Transaction


def patch_is_public(submission: Submission) -> bool:
    """A `failed` patch stays private, because it can be retried and a rival could run it first."""
    return submission.status in (Status.TERMINATED, Status.REJECTED)


def why_withheld(tx: Transaction, run: Run) -> str | None:
    """Returns why the prompts and answers of a run's exam may not be shown yet, or else None."""
    if run.round is None:
        return "no exam has been drawn for this run"
    if not tx.rounds.get(run.round).is_revealed:
        return f"the exam of round {run.round} is in use until that round's seed is revealed"
    is_private = tx.runs.eval_tier(run.id) == "private"
    if is_private and tx.rounds.pack_serves(run.pack_digest or "", tx.rounds.current().number):
        return "the private pack of this exam also serves later rounds"
    return None


def public_metrics(tx: Transaction, run: Run) -> tuple[Json | None, str | None]:
    """A run's METRICS_JSON, and why its `clusters` are empty, if they were taken out.

    A cluster names one row and its mark. Of a private slice, that tells which rows were drawn
    and, to whoever knows what the model answered, what is right.
    """
    metrics = tx.runs.metrics_json(run.id)
    if metrics and tx.runs.eval_tier(run.id) == "private" and (reason := why_withheld(tx, run)):
        return _without_clusters(metrics), reason
    return metrics, None


def _without_clusters(document: Json) -> Json:
    def cleared(value: object) -> object:
        if isinstance(value, list):
            return [cleared(each) for each in value]
        return _without_clusters(value) if isinstance(value, dict) else value

    return {key: {} if key == "clusters" else cleared(value) for key, value in document.items()}
