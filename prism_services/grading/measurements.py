"""Derives a run's measurements, labels and score from its evidence. It needs no store."""

from pydantic import BaseModel

from eval_packs import GRADER_VERSION, Grades
from eval_packs.grading.run_metrics import BatteryResults, CheatGuard, ExamBudget, Measurements
from eval_packs.pack.tasks import task
from prism_core.evidence import ItemGrade, ReplayBasis
from prism_core.recipe import Profile
from prism_core.review import Verdict
from prism_core.scoring.final import Rule, Scored, final_score
from prism_core.scoring.lattices import g2_lattice
from prism_core.submission import Json, Labels
from prism_services.grading.findings import findings
from prism_services.runs.results import Harvest

GATE_NAMES = {"train": "train", "exam": "eval"}


def measurements(harvest: Harvest, grades: Grades) -> Measurements:
    if (heldout := grades.heldout) is None:
        raise ValueError("the exam of a submission holds held-out texts")
    training, key, causality = harvest.training, harvest.key, harvest.responses.causality
    return Measurements(
        **_shared_fields(training, Measurements, but="tokenizer"),
        notes="" if harvest.is_attested else "unattested: it trained around the meter",
        bits_per_token=heldout.bits_per_token,
        bits_per_byte=heldout.bits_per_byte,
        unigram_bits_per_byte=heldout.unigram_bits_per_byte,
        val_rows=heldout.documents,
        tokens_seen=training.budget.tokens_seen,
        tokens_seen_source="train_stream" if harvest.is_attested else "unattested",
        wall_clock_seconds=training.budget.wall_s,
        tokenizer={
            **training.tokenizer.model_dump(),
            "class": "tokenizers.Tokenizer",
            "cross_phase": "frozen with the checkpoint",
        },
        netns=training.jail == "bubblewrap",
        gate={
            name: value
            for phase, seen in harvest.executions.items()
            for name, value in (
                (f"survivors_after_{GATE_NAMES[phase]}", seen.survivors if seen else None),
                (f"{GATE_NAMES[phase]}_netns", seen is not None and seen.jail == "bubblewrap"),
            )
        },
        probe_curve=grades.probe_curve,
        eval_tier=key.tier,
        battery=BatteryResults(
            **_shared_fields(grades, BatteryResults),
            tier=key.tier,
            protocol=key.protocol,
            pack_digest=key.pack_digest,
            asked=key.battery,
            budget=ExamBudget(
                battery_budget_s=key.battery.budget_s,
                group_budgets_s=key.battery.budgets_s,
                truncated=bool(grades.partial_groups),
                partial_groups=grades.partial_groups,
            ),
        ),
        cheatguard=CheatGuard(
            live=harvest.has_run,
            attested=harvest.is_attested,
            probe_seen={
                phase: [*seen.traces.probe_seen] if seen and seen.traces else None
                for phase, seen in harvest.executions.items()
            },
            causality_probes=causality.probes if causality else None,
            findings=findings(harvest),
        ),
    )


def _shared_fields(source: BaseModel, target: type[BaseModel], *, but: str = "") -> Json:
    return {name: value for name, value in source if name in target.model_fields and name != but}


def basis_of(harvest: Harvest, grades: Grades) -> ReplayBasis:
    """Returns what a run's replay digest is made from."""
    return ReplayBasis(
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


def score_under(
    rule: Rule, submission_id: str, metrics: Json, verdict: Verdict, *, require_private: bool
) -> Scored:
    """Scores a METRICS_JSON under a rule. Every G2 task that the exam was to ask is required."""
    required = [task("g2", name).metric for name in metrics["battery"]["asked"]["g2_tasks"]]
    return final_score(
        submission_id,
        metrics,
        verdict,
        rule=rule,
        required=required,
        require_private=require_private,
    )


def labels_of(profile: Profile, metrics: Measurements, verdict: Verdict) -> Labels:
    """Returns how a score was earned, for showing beside it."""
    return Labels(
        profile=profile,
        pack_tier=metrics.eval_tier,
        jailed=metrics.jail != "none",
        live=metrics.cheatguard.live,
        attested=metrics.cheatguard.attested,
        contamination_checked=metrics.battery.mirror_defence.contamination_checked,
        reviewer=verdict.reviewer,
    )
