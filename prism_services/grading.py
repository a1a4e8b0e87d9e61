"""From frozen responses to a run's metrics. It needs no pod, so it can be done again at will."""

from pathlib import Path

from eval_packs import Grades, Key, grade
from harness.protocol.exam import Responses
from harness.protocol.report import TrainingReport
from prism_core.submission import Json, Submission
from prism_resources import evidence
from prism_resources.platform import Platform
from prism_services.run_files import KEY, RESPONSES, TRAINING, run_files
from prism_services.steps import step

METRICS_VERSION = 2


def grade_run(platform: Platform, submission_id: str) -> Json | None:
    """Grade the harvested run, and store its METRICS_JSON and items. None if there is none."""
    with step(platform, submission_id) as (submission, run):
        if run is None or run.state != "harvested":
            return None
        folder = run_files(platform, run).evidence
        evidence.check(folder)
        key, grades = regrade(folder)
        metrics = metrics_json(submission, TrainingReport.read(folder / TRAINING), key, grades)
        items = ({"submission_id": submission_id, **item.model_dump()} for item in grades.items)
        platform.lake.write("run_items", items, part=submission_id)
        with platform.store.write() as tx:
            tx.runs.save_metrics(run.id, metrics)
            tx.submissions.update(submission_id, bpb=metrics["bpb"], n_params=metrics["n_params"])
        return metrics


def regrade(folder: Path) -> tuple[Key, Grades]:
    key = Key.model_validate_json((folder / KEY).read_bytes())
    return key, grade(key, Responses.read(folder / RESPONSES))


def metrics_json(
    submission: Submission, training: TrainingReport, key: Key, grades: Grades
) -> Json:
    """The recipe and the competition are those stamped at intake. A pod has no say in them."""
    assert grades.heldout is not None
    return {
        "metrics_version": METRICS_VERSION,
        "recipe": submission.recipe,
        "competition_id": submission.competition_id,
        "flow": "v3",
        "bpb": grades.heldout.bits_per_token,
        "bits_per_byte": grades.heldout.bits_per_byte,
        "unigram_bits_per_byte": grades.heldout.unigram_bits_per_byte,
        "val_rows": grades.heldout.documents,
        "tokens_seen": training.budget.tokens_seen,
        "tokens_seen_source": "train_stream",
        "wall_clock_seconds": training.budget.wall_s,
        "eval_tier": key.tier,
        "battery": {
            "tier": key.tier,
            "protocol": key.protocol,
            "pack_digest": key.pack_digest,
            "metrics": {name: metric.model_dump() for name, metric in grades.metrics.items()},
            "chance": grades.chance,
            "unanswered": grades.unanswered,
        },
        **training.model_dump(mode="json", exclude={"format"}),
    }
