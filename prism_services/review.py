"""After the pod: the reviewer sees the source again, now with what was measured."""

import dataclasses

from prism_core.errors import OperatorFault
from prism_core.lifecycle import LLM_INFRA, Status
from prism_core.review import Case, Finding, Verdict
from prism_core.submission import Json, Run, Submission
from prism_resources.platform import Platform
from prism_services.cases import case_of
from prism_services.findings import Harvest
from prism_services.run_files import run_files
from prism_services.steps import fail, step


def review(platform: Platform, submission_id: str) -> Verdict | None:
    """None until there are metrics, and if the reviewer failed. A retry then trains nothing."""
    with step(platform, submission_id) as (submission, run):
        if run is None:
            return None
        with platform.store.read() as tx:
            verdict, metrics = tx.runs.verdict(submission_id, run.id), tx.runs.metrics(run.id)
        if verdict is not None or metrics is None or submission.status is not Status.SCORING:
            return verdict
        # What the evidence itself proves needs no reviewer, and none can overrule it.
        if proved := [Finding(**each) for each in metrics["cheatguard"]["findings"]]:
            verdict = Verdict.against(proved, reviewer="evidence")
        else:
            case = _measured_case(platform, submission, run, metrics)
            try:
                verdict = platform.reviewer.review(case)
            except OperatorFault as fault:
                with platform.store.write() as tx:
                    fail(tx, submission, LLM_INFRA, f"the reviewer failed: {fault}")
                return None
        with platform.store.write() as tx:
            tx.runs.save_verdict(submission_id, run.id, verdict)
        return verdict


def _measured_case(platform: Platform, submission: Submission, run: Run, metrics: Json) -> Case:
    """Copying was judged before the miner paid for a pod, and is not judged again."""
    executions = Harvest.read(run_files(platform, run).evidence).executions
    return dataclasses.replace(
        case_of(platform, submission, matches=()),
        metrics=metrics,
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
