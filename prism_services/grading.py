"""From frozen responses to a run's metrics. It needs no pod, so it can be done again at will."""

import json

from eval_packs import GRADER_VERSION, Grades, grade
from eval_packs.traces import inference_traces
from harness.protocol.exam import Exam
from prism_core.evidence import Manifest
from prism_core.submission import Json, Submission
from prism_resources import evidence
from prism_resources.files import atomic_path
from prism_resources.platform import Platform
from prism_services.findings import Harvest, findings
from prism_services.replay import basis_of
from prism_services.run_files import EXAM, run_files
from prism_services.steps import step
from prism_services.verify import check_recorded_manifest

METRICS_VERSION = 2
GATE_NAMES = {"train": "train", "exam": "eval"}
FROM_GRADES = {"metrics", "chance", "unanswered", "mirrors", "mirror_defence", "accuracy_by_length"}
FROM_TRAINING = {
    "n_params", "checkpoint_sha256", "gpu_type", "jail", "budget", "flops", "claimed_counters",
    "telemetry", "train_metrics", "dependencies", "harness_files_sha256",
}  # fmt: skip


def grade_run(platform: Platform, submission_id: str) -> Json | None:
    """Grade the harvested run, and store its METRICS_JSON and items. None if there is none."""
    with step(platform, submission_id) as (submission, run):
        if run is None or run.state != "harvested":
            return None
        folder = run_files(platform, run).evidence
        manifest = evidence.check(folder)
        with platform.store.read() as tx:
            check_recorded_manifest(folder, manifest, tx.runs.metrics(run.id))
        harvest = Harvest.read(folder)
        grades = grade(harvest.key, harvest.responses, harvest.training)
        metrics = metrics_json(submission, harvest, grades, manifest)
        items = ({"submission_id": submission_id, **item.model_dump()} for item in grades.items)
        platform.lake.write("run_items", items, part=submission_id)
        traces = inference_traces(Exam.read(folder / EXAM), harvest.key, harvest.responses)
        with atomic_path(run_files(platform, run).traces) as partial:
            partial.write_text(json.dumps(traces))
        with platform.store.write() as tx:
            tx.runs.save_metrics(run.id, metrics)
            tx.submissions.update(submission_id, bpb=metrics["bpb"], n_params=metrics["n_params"])
        return metrics


def metrics_json(
    submission: Submission, harvest: Harvest, grades: Grades, manifest: Manifest
) -> Json:
    """This is public, so it holds no prompt, key or trace.

    The recipe and the competition are those stamped at intake. A pod has no say in them.
    """
    assert grades.heldout is not None
    training, key, audit = harvest.training, harvest.key, harvest.responses.causality
    jailed = harvest.order.jail != "none"
    stamps = {"recipe": submission.recipe, "competition_id": submission.competition_id}
    return {
        "metrics_version": METRICS_VERSION,
        **stamps,
        "flow": "v3",
        "notes": "" if harvest.is_attested else "unattested: it trained around the meter",
        "bpb": grades.heldout.bits_per_token,
        "bits_per_byte": grades.heldout.bits_per_byte,
        "unigram_bits_per_byte": grades.heldout.unigram_bits_per_byte,
        "val_rows": grades.heldout.documents,
        "tokens_seen": training.budget.tokens_seen,
        "tokens_seen_source": "train_stream" if harvest.is_attested else "unattested",
        "wall_clock_seconds": training.budget.wall_s,
        **training.model_dump(mode="json", include=FROM_TRAINING),
        "tokenizer": {
            **training.tokenizer.model_dump(),
            "class": "tokenizers.Tokenizer",
            "cross_phase": "frozen with the checkpoint",
        },
        "pod_manifest": {**stamps, **harvest.order.model_dump(include={"limits", "timeouts"})},
        "netns": jailed,
        "gate": {
            name: value
            for phase, seen in harvest.executions.items()
            for name, value in (
                (f"survivors_after_{GATE_NAMES[phase]}", seen and seen.survivors),
                (f"{GATE_NAMES[phase]}_netns", jailed),
            )
        },
        "manifest_sha256": manifest.sha256,
        "grader_version": GRADER_VERSION,
        "replay_digest": basis_of(harvest, grades).digest,
        "probe_curve": [point.model_dump() for point in grades.probe_curve],
        "eval_tier": key.tier,
        "battery": {
            "tier": key.tier,
            "protocol": key.protocol,
            "pack_digest": key.pack_digest,
            "asked": key.battery.model_dump(mode="json"),
            **grades.model_dump(mode="json", include=FROM_GRADES),
            "budget": {
                "battery_budget_s": key.battery.budget_s,
                "group_budgets_s": key.battery.budgets_s,
                "truncated": bool(grades.partial_groups),
                "partial_groups": grades.partial_groups,
            },
        },
        "cheatguard": {
            "live": harvest.is_live,
            "attested": harvest.is_attested,
            "probe_seen": {
                phase: seen and seen.traces and seen.traces.probe_seen
                for phase, seen in harvest.executions.items()
            },
            "causality_probes": audit and audit.probes,
            "findings": [finding._asdict() for finding in findings(harvest)],
        },
    }
