"""Decides what anyone may see of a submission, and from when."""

from prism_core.lifecycle import Status
from prism_core.rounds import Round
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
    return why_slice_withheld(tx, run.round, run.pack_digest or "")


def why_slice_withheld(tx: Transaction, round: int, pack_digest: str) -> str | None:
    """Returns why one round's draw from one pack may not be shown yet, or else None."""
    if not tx.rounds.get(round).is_revealed:
        return f"the exam of round {round} is in use until that round's seed is revealed"
    is_private = tx.rounds.pack_is_private(pack_digest)
    if is_private and tx.rounds.pack_serves(pack_digest, tx.rounds.current().number):
        return "the private pack of this exam also serves later rounds"
    return None


def why_round_withheld(round: Round) -> str | None:
    if round.is_revealed:
        return None
    return (
        f"round {round.number} is not revealed yet; it will be after epoch {round.last_epoch}, "
        "once its runs have ended"
    )


def why_unrevealed(tx: Transaction, run: Run) -> str | None:
    """Returns why a run still has a secret: it has not ended, or a seed of it is unrevealed."""
    if not run.has_ended:
        return f"run {run.id} has not ended"
    rounds = (tx.rounds.get(number) for number in (run.round, run.launch_round) if number)
    return next(filter(None, map(why_round_withheld, rounds)), None)


def why_zip_withheld(tx: Transaction, submission: Submission, run: Run | None) -> str | None:
    """Returns why a public patch's ZIP may not be shown yet, or else None. `run` is its latest."""
    if run is not None:
        return why_unrevealed(tx, run)
    taken_in = tx.rounds.of_epoch(submission.epoch)
    return why_round_withheld(taken_in) if taken_in else None


def why_evidence_withheld(tx: Transaction, run: Run) -> str | None:
    """Returns why a run's evidence, with its seeds and its key, may not be shown, or else None."""
    return why_unrevealed(tx, run) or (None if run.round is None else why_withheld(tx, run))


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
