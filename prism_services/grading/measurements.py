"""The part of METRICS_JSON that comes from the evidence alone. A score needs no other."""

from eval_packs import GRADER_VERSION, Grades
from prism_core.evidence import Basis, ItemGrade
from prism_core.scoring.lattices import g2_lattice
from prism_core.submission import Json
from prism_services.grading.findings import findings
from prism_services.runs.results import Harvest

GATE_NAMES = {"train": "train", "exam": "eval"}
FROM_GRADES = {"metrics", "chance", "unanswered", "mirrors", "mirror_defence", "accuracy_by_length"}
FROM_TRAINING = {
    "n_params", "checkpoint_sha256", "gpu_type", "jail", "budget", "flops", "claimed_counters",
    "telemetry", "train_metrics", "dependencies", "harness_files_sha256",
}  # fmt: skip


def measurements(harvest: Harvest, grades: Grades) -> Json:
    """This is public, so it holds no prompt, key or trace."""
    if grades.heldout is None:
        raise ValueError("the exam of a submission holds held-out texts")
    training, key, audit = harvest.training, harvest.key, harvest.responses.causality
    return {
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
        "netns": training.jail == "bubblewrap",
        "gate": {
            name: value
            for phase, seen in harvest.executions.items()
            for name, value in (
                (f"survivors_after_{GATE_NAMES[phase]}", seen and seen.survivors),
                (f"{GATE_NAMES[phase]}_netns", seen is not None and seen.jail == "bubblewrap"),
            )
        },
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


def basis_of(harvest: Harvest, grades: Grades) -> Basis:
    return Basis(
        exam_sha256=harvest.exam_sha256,
        grader_version=GRADER_VERSION,
        checkpoint_sha256=harvest.checkpoint_sha256,
        finding_codes=[finding.code for finding in findings(harvest)],
        g2_lattice=g2_lattice({name: metric.value for name, metric in grades.metrics.items()}),
        items=[
            ItemGrade(item.group, item.task, item.row, item.metric, item.value)
            for item in grades.items
        ],
    )
