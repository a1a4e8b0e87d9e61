"""Derives a run's findings, measurements, labels and score from its evidence, with no store."""

import math
from collections.abc import Iterator

from pydantic import BaseModel

from eval_packs import GRADER_VERSION, Grades
from eval_packs.grading.run_metrics import (
    BatteryResults,
    CheatGuard,
    ExamBudget,
    Measurements,
    g2_results,
)
from eval_packs.pack.tasks import task
from harness.protocol.exam import Responses
from harness.protocol.order import Submitted
from prism_core.evidence import ItemGrade, ReplayBasis
from prism_core.recipe import Profile
from prism_core.review import Finding, Verdict
from prism_core.scoring.ceiling import ceiling_findings
from prism_core.scoring.final import Rule, Scored, final_score
from prism_core.scoring.lattices import g2_lattice
from prism_core.submission import Json, Labels
from prism_services.runs.results import Harvest

TIME_SLACK_S = 5
"""The examiner's own work between the last frame and reading its clock."""
LAST_PASSES_SLACK = 0.02
"""Passes after the last draw, such as a validation that forgot `no_grad`, cannot be stopped."""
MAX_TENSOR_MULTIPLE = 1.5


def findings(harvest: Harvest, grades: Grades) -> list[Finding]:
    """Returns each breach. Any one of them makes the score zero."""
    return [
        *_execution_findings(harvest),
        *_budget_findings(harvest),
        *causality_findings(harvest.responses),
        *_ceiling_findings(harvest, grades),
    ]


def causality_findings(responses: Responses) -> Iterator[Finding]:
    audit = responses.causality
    if cause := "the pod left it out" if audit is None else audit.finding():
        yield Finding("non_causal_label_leak", f"The causality check failed: {cause}.")


def _ceiling_findings(harvest: Harvest, grades: Grades) -> list[Finding]:
    assert isinstance(harvest.order.subject, Submitted)
    tasks = g2_results(harvest.key.battery, grades.metrics, grades.chance)
    loss = grades.heldout.bits_per_byte if grades.heldout else math.inf
    return ceiling_findings(harvest.order.subject.g2_ceiling, loss, tasks)


def _execution_findings(harvest: Harvest) -> Iterator[Finding]:
    if harvest.responses.exam_sha256 != harvest.exam_sha256:
        yield Finding("replayed_results", "The responses are to another exam than was sent.")
    if harvest.training.checkpoint_sha256 != harvest.checkpoint_sha256:
        yield Finding("replayed_results", "The training report is of another checkpoint.")
    for phase, execution in harvest.executions.items():
        if execution is None or not execution.has_run:
            yield Finding("not_live", f"Neither traces nor meter show that phase `{phase}` ran.")
        elif execution.canary != harvest.order.probes[phase].canary:
            yield Finding("replayed_results", f"Phase `{phase}` returned another run's canary.")
        elif execution.wall_s > execution.limit_s + TIME_SLACK_S:
            yield Finding("over_time_limit", f"Phase `{phase}` went past its time limit.")


def _budget_findings(harvest: Harvest) -> Iterator[Finding]:
    assert isinstance(harvest.order.subject, Submitted)
    plan, budget = harvest.order.subject.plan, harvest.training.budget
    spent = budget.flops_attested / plan.train_flops_cap
    passes = (budget.tokens_passed or 0) / max(1, budget.tokens_seen)
    if spent / max(1, passes) > 1:
        message = f"By the tensors of its checkpoint it spent {spent:.0%} of the FLOPs cap."
        yield Finding("flops_over_budget", message)
    elif spent > 1 + LAST_PASSES_SLACK:
        message = (
            f"It trained on each token {passes:.2f} times, and so spent {spent:.0%} of the cap."
        )
        yield Finding("flops_over_budget", message)
    if (multiples := harvest.effort_multiples) and (multiples.tensor_s or 0) > MAX_TENSOR_MULTIPLE:
        message = f"Its tensor cores did {multiples.tensor_s:.2f} times the work that the cap buys."
        yield Finding("flops_over_budget", message)
    if harvest.is_attested and budget.binding_cap == "none" and spent < plan.min_spend_fraction:
        floor = plan.min_spend_fraction
        message = f"It stopped at {spent:.1%} of the FLOPs cap, and the floor is {floor:.0%}."
        yield Finding("spend_below_floor", message)
    if harvest.training.telemetry.report_count == 0:
        yield Finding("missing_telemetry_hooks", "It never called `prism_telemetry.report`.")


GATE_NAMES = {"train": "train", "exam": "eval"}


def measurements(harvest: Harvest, grades: Grades) -> Measurements:
    if (heldout := grades.heldout) is None:
        raise ValueError("the exam of a submission holds held-out texts")
    training, key, causality = harvest.training, harvest.key, harvest.responses.causality
    return Measurements(
        **_shared_fields(training, Measurements, but="tokenizer"),
        effort_multiples=harvest.effort_multiples,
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
            findings=findings(harvest, grades),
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
        finding_codes=[finding.code for finding in findings(harvest, grades)],
        g2_lattice=g2_lattice({name: metric.value for name, metric in grades.metrics.items()}),
        items=[
            ItemGrade(item.group, item.task, item.row, item.metric, item.value)
            for item in grades.items
        ],
    )


def score_under(
    rule: Rule,
    submission_id: str,
    metrics: Json,
    verdict: Verdict,
    *,
    require_private: bool,
    sealed_loss: float | None = None,
) -> Scored:
    """Scores a METRICS_JSON under a rule. Every G2 task that the exam was to ask is required."""
    asked = [task("g2", name).metric for name in metrics["battery"]["asked"]["g2_tasks"]]
    return final_score(
        submission_id,
        metrics,
        verdict,
        rule=rule,
        required=asked,
        require_private=require_private,
        sealed_loss=sealed_loss,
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
