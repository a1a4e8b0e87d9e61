"""The end of a run: its results are frozen as evidence, and its pod is released."""

import shutil
from pathlib import Path

from pydantic import ValidationError

from harness.protocol.report import Failure
from prism_core.lifecycle import Status
from prism_core.submission import Run
from prism_resources.platform import Platform
from prism_services.runs.pods import release
from prism_services.runs.results import Harvest, keep_evidence, run_files
from prism_services.runs.steps import settle_failure, step


def harvest(platform: Platform, submission_id: str) -> Run | None:
    """Returns the run once it has been measured; None if it is still going, or failed."""
    with step(platform, submission_id) as (submission, run):
        if run is None or submission.status is not Status.RUNNING:
            return run if run and run.state == "harvested" else None
        pod = platform.compute_for(run).poll(run.pod_id, run.phase)
        if pod.failure is None and (pod.state, run.state) != ("done", "examining"):
            return None
        files = run_files(platform, run)
        keep_evidence(platform, run)
        failure = pod.failure or _unreadable(files.evidence)
        with platform.store.write() as tx:
            run = tx.runs.update(run.id, state="failed" if failure else "harvested")
            if failure:
                settle_failure(tx, submission, failure, files.evidence)
            else:
                tx.submissions.move(submission_id, Status.SCORING)
        release(platform, run)
        shutil.rmtree(files.exam, ignore_errors=True)
        with platform.store.read() as tx:
            return None if failure else tx.runs.get(run.id)


def _unreadable(folder: Path) -> Failure | None:
    try:
        Harvest.read(folder)
    except (FileNotFoundError, ValidationError):
        message = "the pod reports success, but its results are missing or unreadable"
        return Failure(stage="examiner", reason="bad_results", message=message)
    return None
