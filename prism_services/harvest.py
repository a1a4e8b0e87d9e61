"""The end of a run: its results are frozen as evidence, and its pod is released."""

import shutil
from pathlib import Path

from pydantic import ValidationError

from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.order import Phase
from harness.protocol.report import Failure
from prism_core.lifecycle import Status
from prism_core.submission import Run
from prism_resources import evidence
from prism_resources.compute import TooLarge
from prism_resources.files import atomic_path
from prism_resources.platform import Platform
from prism_services import run_files as names
from prism_services.failures import settle_failure
from prism_services.findings import Harvest
from prism_services.releasing import release
from prism_services.run_files import run_files
from prism_services.steps import step


def phase_of(run: Run) -> Phase:
    return "train" if run.state == "training" else "exam"


def harvest(platform: Platform, submission_id: str) -> Run | None:
    """Returns the run once it has been measured; None if it is still going, or failed."""
    with step(platform, submission_id) as (submission, run):
        if run is None or submission.status is not Status.RUNNING:
            return run if run and run.state == "harvested" else None
        pod = platform.compute_for(run).poll(run.pod_id, phase_of(run))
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


def keep_evidence(platform: Platform, run: Run) -> None:
    folder = run_files(platform, run).evidence
    if not folder.exists():
        with atomic_path(folder) as partial:
            _collect(platform, run, partial)


def _collect(platform: Platform, run: Run, destination: Path) -> None:
    destination.mkdir()
    (destination / names.ORDER).write_text(run.order, encoding="utf-8")
    compute = platform.compute_for(run)
    for name in (names.TRAINING, names.RESPONSES, names.TRAIN_LOG, names.EXAM_LOG):
        try:
            compute.fetch(run.pod_id, f"results/{name}", destination / name)
        except TooLarge:
            (destination / name).unlink(missing_ok=True)
    files = run_files(platform, run)
    for ours in (*files.exam.glob("*.json"), *files.checkpoint.glob(CHECKPOINT_INDEX)):
        shutil.copyfile(ours, destination / ours.name)
    evidence.freeze(destination)


def _unreadable(folder: Path) -> Failure | None:
    try:
        Harvest.read(folder)
    except (FileNotFoundError, ValidationError):
        message = "the pod reports success, but its results are missing or unreadable"
        return Failure(stage="examiner", reason="bad_results", message=message)
    return None
