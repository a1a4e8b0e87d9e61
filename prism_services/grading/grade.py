"""From frozen responses to a run's metrics. It needs no pod, so it can be done again at will."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from eval_packs import GRADER_VERSION, Key, grade
from eval_packs.grading.corrections import corrected, for_key
from eval_packs.grading.marking import inference_traces
from harness.protocol.exam import Exam
from harness.protocol.order import Order
from prism_core.evidence import Correction
from prism_core.submission import Json, Run, Submission
from prism_resources import evidence
from prism_resources.files import atomic_path
from prism_resources.platform import Platform
from prism_resources.store import Transaction, exports
from prism_services.grading.measurements import basis_of, measurements
from prism_services.runs.results import (
    EXAM,
    Harvest,
    check_recorded_manifest,
    run_files,
    standing_evidence,
)
from prism_services.runs.steps import step

METRICS_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class Grading:
    metrics: Json
    items: list[Json]
    traces: str
    """JSON. They show answers."""


def grade_run(platform: Platform, submission_id: str) -> Json | None:
    """Grade the harvested run, and store its METRICS_JSON and items. None if there is none.

    The key is the frozen one, under the corrections of its pack. The score is left as it is.
    Once a run has sat an audit, the responses are the audit's.
    """
    with step(platform, submission_id) as (submission, run):
        if run is None or run.state != "harvested":
            return None
        grading = grade_standing(platform, submission, run)
        save_files(platform, run, grading)
        with platform.store.write() as tx:
            save_metrics(tx, run, grading.metrics)
        return grading.metrics


def grade_audit(platform: Platform, submission: Submission, run: Run, audit_id: int) -> Json:
    """The metrics of an audit's evidence. It writes the items and the traces."""
    grading = _grade(platform, submission, run, audit_id)
    save_files(platform, run, grading)
    return grading.metrics


def grade_standing(platform: Platform, submission: Submission, run: Run) -> Grading:
    """Grade the evidence that a harvested run's score rests on. Writes nothing."""
    with platform.store.read() as tx:
        stored = tx.runs.metrics(run.id) or {}
    folder = standing_evidence(platform, run, stored)
    check_recorded_manifest(folder, evidence.check(folder), stored)
    return _grade(platform, submission, run, stored.get("audit_id"))


def _grade(platform: Platform, submission: Submission, run: Run, audit_id: int | None) -> Grading:
    audited = {"audit_id": audit_id} if audit_id else {}
    folder = standing_evidence(platform, run, audited)
    manifest, harvest = evidence.check(folder), Harvest.read(folder)
    with platform.store.read() as tx:
        list_id = tx.corrections.in_force(run.pack_digest)
        key = corrected(harvest.key, run_corrections(tx, run, harvest.key, list_id))
    grades = grade(key, harvest.responses, harvest.training)
    return Grading(
        items=[{"submission_id": submission.id, **item.model_dump()} for item in grades.items],
        traces=json.dumps(inference_traces(Exam.read(folder / EXAM), key, harvest.responses)),
        metrics={
            "metrics_version": METRICS_VERSION,
            **_stamps(submission, harvest.order),
            **audited,
            "manifest_sha256": manifest.sha256,
            "grader_version": GRADER_VERSION,
            "corrections_id": list_id,
            "replay_digest": basis_of(harvest, grades).digest,
            **measurements(harvest, grades),
        },
    )


def save_files(platform: Platform, run: Run, grading: Grading) -> None:
    """Call it before `save_metrics`: a run is graded again until its metrics are stored."""
    save_items(platform, run.submission_id, grading.items)
    with atomic_path(run_files(platform, run).traces) as partial:
        partial.write_text(grading.traces)


def save_metrics(tx: Transaction, run: Run, metrics: Json) -> None:
    tx.runs.save_metrics(run.id, metrics)
    tx.submissions.update(run.submission_id, bpb=metrics["bpb"], n_params=metrics["n_params"])


def _stamps(submission: Submission, order: Order) -> Json:
    """The recipe and the competition are those stamped at intake. A pod has no say in them."""
    stamps = {"recipe": submission.recipe, "competition_id": submission.competition_id}
    terms = order.model_dump(include={"limits", "timeouts"})
    return {**stamps, "pod_manifest": {**stamps, **terms}}


def save_items(platform: Platform, submission_id: str, items: Iterable[Json]) -> None:
    """Replace a submission's graded items, in the lake or where they wait for it."""
    from prism_resources.lake import ITEMS

    with platform.store.read() as tx:
        is_secret = bool(exports.on_a_slice_in_use(tx.connection, submission_id))
    (_withheld(platform) if is_secret else platform.lake).write(ITEMS, items, part=submission_id)


def _withheld(platform: Platform) -> Any:
    from prism_resources.lake import Lake

    return Lake(platform.home / "withheld")


def run_corrections(tx: Transaction, run: Run, key: Key, list_id: int | None) -> list[Correction]:
    """What one of its pack's lists changes in this run's key."""
    assert run.round is not None
    return for_key(key, tx.corrections.get(list_id), tx.rounds.get(run.round).derive("exam"))
