"""Gathers what a reviewer is shown, and asks for its second verdict once a run is measured."""

import dataclasses
from collections.abc import Sequence

from eval_packs.grading.run_metrics import RunMetrics
from prism_core.errors import OperatorFault
from prism_core.lifecycle import LLM_INFRA, Status
from prism_core.review import Neighbour, Reviewer, ReviewInput, Verdict
from prism_core.screening.copy_gate import Match
from prism_core.screening.source import Delta
from prism_core.submission import Submission
from prism_resources.deployment import Deployment
from prism_resources.runs import Run
from prism_services.runs.results import Harvest
from prism_services.runs.steps import fail, step
from prism_services.screening.copy_gate import common_files, nearest


def review(deployment: Deployment, reviewer: Reviewer, submission_id: str) -> Verdict | None:
    """Returns the verdict on a measured run, or None before that or if the reviewer failed."""
    with step(deployment, submission_id) as (submission, run):
        if run is None:
            return None
        with deployment.store.read() as tx:
            verdict, metrics = tx.runs.verdict(submission_id, run.id), tx.runs.metrics(run.id)
        if verdict is not None or metrics is None or submission.status is not Status.SCORING:
            return verdict
        # What the evidence itself proves needs no reviewer, and none can overrule it.
        if proved := metrics.cheatguard.findings:
            verdict = Verdict.against(proved, reviewer="evidence")
        else:
            case = _measured_case(deployment, submission, run, metrics)
            try:
                verdict = reviewer.review(case)
            except OperatorFault as fault:
                fail_or_wait(deployment, submission, fault)
                return None
        with deployment.store.write() as tx:
            tx.runs.save_verdict(submission_id, run.id, verdict)
        return verdict


def fail_or_wait(deployment: Deployment, submission: Submission, fault: OperatorFault) -> None:
    """Ends an attempt that got no verdict. An outage is raised again, so that the entry waits."""
    if fault.code != LLM_INFRA.name:
        raise fault
    with deployment.store.write() as tx:
        fail(tx, submission, LLM_INFRA, f"the reviewer failed: {fault}")


def _measured_case(
    deployment: Deployment, submission: Submission, run: Run, metrics: RunMetrics
) -> ReviewInput:
    """Leaves out similar submissions, as copying was judged before the miner paid for a pod."""
    executions = Harvest.read(deployment.home.run_files(run).evidence).executions
    return dataclasses.replace(
        review_input(deployment, submission, matches=()),
        metrics=metrics.to_json(),
        traces={
            phase: seen and seen.model_dump(mode="json", exclude={"canary"})
            for phase, seen in executions.items()
        },
        receipt={
            "provider": run.backend,
            "pod_id": run.pod_id,
            "rental": run.rental and run.rental.model_dump(),
            "termination_verified": run.is_confirmed_gone,
        },
    )


def matches_of(deployment: Deployment, submission: Submission, delta: Delta) -> list[Match]:
    if not deployment.settings.source_screens:
        return []
    return nearest(
        deployment,
        delta,
        hotkey=submission.miner_hotkey,
        coldkey=submission.miner_coldkey,
        before_ms=submission.created_at_ms,
    )


def review_input(
    deployment: Deployment,
    submission: Submission,
    matches: Sequence[Match],
    delta: Delta | None = None,
) -> ReviewInput:
    """Returns what a reviewer is shown. Passing `delta` spares applying the patch again."""
    with deployment.store.read() as tx:
        bundle = tx.submissions.bundle(submission.id)
        rivals = [(match, tx.submissions.bundle(match.submission_id)) for match in matches]
    published = {source for _, source in common_files(deployment)} if rivals else set()
    neighbours = [
        Neighbour(
            id=f"subm:{match.submission_id}",
            similarity_bps=match.similarity_bps,
            files={
                path: source
                for path, source in deployment.pin.check(theirs).files.items()
                if source not in published
            },
        )
        for match, theirs in rivals
    ]
    delta = delta or deployment.pin.check(bundle)
    return ReviewInput(
        submission_id=submission.id, delta=delta, patch=bundle.patch, neighbours=neighbours
    )
