"""Ends a run: freezes its results as evidence, and releases its pod."""

import shutil
from pathlib import Path

from pydantic import ValidationError

from harness.protocol.report import Failure
from prism_core.lifecycle import OPERATOR, Status
from prism_resources.compute.backends import Backends
from prism_resources.deployment import Deployment
from prism_resources.runs import Run
from prism_services.runs.faults import FAULTS
from prism_services.runs.pods import keep_evidence, keep_what_is_left, pod_state, release
from prism_services.runs.results import Harvest
from prism_services.runs.steps import settle_failure, step


def harvest(deployment: Deployment, backends: Backends, submission_id: str) -> Run | None:
    """Returns the run once it has been measured, and None if it is still going or has failed."""
    with step(deployment, submission_id) as (submission, run):
        if run is None or submission.status is not Status.RUNNING:
            return run if run and run.state == "harvested" else None
        pod = pod_state(deployment.settings, backends, run, run.phase)
        if pod.failure is None and (pod.state, run.state) != ("done", "examining"):
            return None
        files = deployment.home.run_files(run)
        if pod.failure is not None and FAULTS[pod.failure.stage] is OPERATOR:
            keep_what_is_left(deployment.home, backends, run)  # the pod may have stopped answering
        elif not files.evidence.exists():
            keep_evidence(deployment.home, backends.for_run(run), run)
        failure = pod.failure or _unreadable(files.evidence)
        with deployment.store.write() as tx:
            run = tx.runs.update(run.id, state="failed" if failure else "harvested")
            if failure:
                settle_failure(tx, submission, failure, files.evidence)
            else:
                tx.submissions.move(submission_id, Status.SCORING)
        release(deployment, backends, run)
        shutil.rmtree(files.exam, ignore_errors=True)
        with deployment.store.read() as tx:
            return None if failure else tx.runs.get(run.id)


def _unreadable(folder: Path) -> Failure | None:
    try:
        Harvest.read(folder)
    except (FileNotFoundError, ValidationError):
        message = "the pod reports success, but its results are missing or unreadable"
        return Failure(stage="examiner", reason="bad_results", message=message)
    return None
