"""Finds the rules that a measured run has broken, from its frozen evidence and nothing else."""

from collections.abc import Iterator

from harness.protocol.exam import Responses
from harness.protocol.order import Submitted
from prism_core.review import Finding
from prism_services.runs.results import Harvest

TIME_SLACK_S = 5
"""The examiner's own work between the last frame and reading its clock."""


def findings(harvest: Harvest) -> list[Finding]:
    """Returns each breach. Any one of them makes the score zero."""
    return [
        *_execution_findings(harvest),
        *_budget_findings(harvest),
        *causality_findings(harvest.responses),
    ]


def causality_findings(responses: Responses) -> Iterator[Finding]:
    audit = responses.causality
    if cause := "the pod left it out" if audit is None else audit.finding():
        yield Finding("non_causal_label_leak", f"The causality check failed: {cause}.")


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
    if spent > 1:
        message = f"By the tensors of its checkpoint it spent {spent:.0%} of the FLOPs cap."
        yield Finding("flops_over_budget", message)
    if harvest.is_attested and budget.binding_cap == "none" and spent < plan.min_spend_fraction:
        floor = plan.min_spend_fraction
        message = f"It stopped at {spent:.1%} of the FLOPs cap, and the floor is {floor:.0%}."
        yield Finding("spend_below_floor", message)
    if harvest.training.telemetry.report_count == 0:
        yield Finding("missing_telemetry_hooks", "It never called `prism_telemetry.report`.")
