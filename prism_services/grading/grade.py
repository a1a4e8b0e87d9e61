"""Grades a run's frozen responses into its metrics. That needs no pod, and can be repeated."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from eval_packs import GRADER_VERSION, Key, grade
from eval_packs.grading.corrections import apply_corrections, for_key
from eval_packs.grading.marking import inference_traces
from eval_packs.grading.run_metrics import RunMetrics
from harness.protocol.exam import Exam
from prism_core.evidence import Correction
from prism_core.submission import Json, Submission
from prism_resources import evidence
from prism_resources.deployment import Deployment
from prism_resources.files import write_file
from prism_resources.runs import Run
from prism_resources.store import Transaction, exports
from prism_services.grading.measurements import basis_of, measurements
from prism_services.runs.results import EXAM, STORE, Harvest, standing_evidence
from prism_services.runs.steps import step


@dataclass(frozen=True, kw_only=True)
class Grading:
    metrics: RunMetrics
    items: list[Json]
    traces: str
    """JSON. They show answers."""


def grade_run(deployment: Deployment, submission_id: str) -> RunMetrics | None:
    """Grades the harvested run, if there is one, and stores its metrics and items.

    The key is the frozen key, under the corrections of its pack. The score is left as it is.
    """
    with step(deployment, submission_id) as (submission, run):
        if run is None or run.state != "harvested":
            return None
        grading = grade_standing(deployment, submission, run)
        save_files(deployment, run, grading)
        with deployment.store.write() as tx:
            save_metrics(tx, run, grading.metrics)
        return grading.metrics


def grade_standing(deployment: Deployment, submission: Submission, run: Run) -> Grading:
    """Grades the evidence that a run's score rests on. Writes nothing."""
    with deployment.store.read() as tx:
        stored = tx.runs.metrics(run.id)
    if stored is not None:
        folder = standing_evidence(deployment.home, run, stored)
        evidence.check_claim(folder, evidence.check(folder), stored.manifest_sha256, source=STORE)
    return _grade(deployment, submission, run, stored.audit_id if stored else None)


def _grade(
    deployment: Deployment, submission: Submission, run: Run, audit_id: int | None
) -> Grading:
    folder = deployment.home.run_files(run).evidence_of(audit_id)
    manifest, harvest = evidence.check(folder), Harvest.read(folder)
    with deployment.store.read() as tx:
        list_id = tx.corrections.in_force(run.pack_digest)
        key = apply_corrections(harvest.key, run_corrections(tx, run, harvest.key, list_id))
    grades = grade(key, harvest.responses, harvest.training)
    stamps = {"recipe": submission.recipe, "competition_id": submission.competition_id}
    return Grading(
        items=[{"submission_id": submission.id, **item.model_dump()} for item in grades.items],
        traces=json.dumps(inference_traces(Exam.read(folder / EXAM), key, harvest.responses)),
        metrics=RunMetrics(
            **dict(measurements(harvest, grades)),
            recipe=submission.recipe,
            competition_id=submission.competition_id,
            pod_manifest=stamps | harvest.order.model_dump(include={"limits", "timeouts"}),
            audit_id=audit_id,
            manifest_sha256=manifest.sha256,
            grader_version=GRADER_VERSION,
            corrections_id=list_id,
            replay_digest=basis_of(harvest, grades).digest,
        ),
    )


def save_files(deployment: Deployment, run: Run, grading: Grading) -> None:
    """Writes the items and traces. Call it first, as a run is regraded until it has metrics."""
    save_items(deployment, run.submission_id, grading.items)
    write_file(deployment.home.run_files(run).traces, grading.traces.encode())


def save_metrics(tx: Transaction, run: Run, metrics: RunMetrics) -> None:
    tx.runs.save_metrics(run.id, metrics)
    tx.submissions.update(
        run.submission_id,
        bpb=metrics.bits_per_token,
        bits_per_byte=metrics.bits_per_byte,
        n_params=metrics.n_params,
    )


def save_items(deployment: Deployment, submission_id: str, items: Iterable[Json]) -> None:
    """Replace a submission's graded items, in the lake or where they wait for it."""
    from prism_resources.lake import ITEMS

    with deployment.store.read() as tx:
        is_secret = bool(exports.on_a_slice_in_use(tx.connection, submission_id))
    lake = deployment.withheld_lake if is_secret else deployment.lake
    lake.write(ITEMS, items, part=submission_id)


def run_corrections(tx: Transaction, run: Run, key: Key, list_id: int | None) -> list[Correction]:
    """Returns what one of its pack's lists of corrections changes in this run's key."""
    assert run.round is not None
    return for_key(key, tx.corrections.get(list_id), tx.rounds.get(run.round).derive("exam"))
