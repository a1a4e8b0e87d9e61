"""Asking the reviewer: once before any pod, and once on each measured run."""

from prism_core.lifecycle import Status
from prism_core.review import Case, Finding, Verdict
from prism_core.submission import Json
from prism_resources.platform import Platform
from prism_services.steps import reject, step


def screen(platform: Platform, submission_id: str) -> Verdict | None:
    """The verdict on the source. It is stored, so a retry or a wait never asks again."""
    with step(platform, submission_id) as (submission, _):
        with platform.store.write() as tx:
            verdict = tx.runs.verdict(submission_id, None)
            if verdict is not None or submission.status.is_final:
                return verdict
            if submission.status is not Status.LLM_REVIEW:
                tx.submissions.move(submission_id, Status.LLM_REVIEW)
        verdict = _ask(platform, submission_id, metrics=None)
        with platform.store.write() as tx:
            tx.runs.save_verdict(submission_id, None, verdict)
            if verdict.is_clean:
                tx.submissions.move(submission_id, Status.PROVISIONING)
            else:
                detail = {"gate": "agentic_pre_pod", **verdict.model_dump(mode="json")}
                reject(tx, submission, detail, verdict.rationale)
        return verdict


def review(platform: Platform, submission_id: str) -> Verdict | None:
    """The verdict on the source together with its run's metrics. None until there are any."""
    with step(platform, submission_id) as (_, run):
        if run is None:
            return None
        with platform.store.read() as tx:
            verdict, metrics = tx.runs.verdict(submission_id, run.id), tx.runs.metrics(run.id)
        if verdict is None and metrics is not None:
            # What the evidence itself proves needs no reviewer, and none can overrule it.
            if proved := [Finding(**each) for each in metrics["cheatguard"]["findings"]]:
                verdict = Verdict.against(proved, reviewer="evidence")
            else:
                verdict = _ask(platform, submission_id, metrics=metrics)
            with platform.store.write() as tx:
                tx.runs.save_verdict(submission_id, run.id, verdict)
        return verdict


def _ask(platform: Platform, submission_id: str, *, metrics: Json | None) -> Verdict:
    with platform.store.read() as tx:
        bundle = tx.submissions.bundle(submission_id)
    delta = platform.pin.check(bundle)
    return platform.reviewer.review(Case(submission_id=submission_id, delta=delta, metrics=metrics))
