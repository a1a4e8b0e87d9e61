"""The rules that a measured run must keep. They read its frozen evidence and nothing else."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from eval_packs import Key
from harness.corpus import file_sha256
from harness.protocol.exam import Responses
from harness.protocol.layout import CHECKPOINT_INDEX
from harness.protocol.order import Order, Phase, Submitted
from harness.protocol.proof import Execution
from harness.protocol.report import TrainingReport
from prism_core.review import Finding
from prism_services import run_files as names

TIME_SLACK_S = 5
"""The examiner's own work between the last frame and reading its clock."""


@dataclass(frozen=True, kw_only=True)
class Harvest:
    """The order, the key and both hashes are the master's. The two reports are the pod's."""

    order: Order
    key: Key
    exam_sha256: str
    checkpoint_sha256: str
    training: TrainingReport
    responses: Responses

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(
            order=Order.read(folder / names.ORDER),
            key=Key.model_validate_json((folder / names.KEY).read_bytes()),
            exam_sha256=file_sha256(folder / names.EXAM),
            checkpoint_sha256=file_sha256(folder / CHECKPOINT_INDEX),
            training=TrainingReport.read(folder / names.TRAINING),
            responses=Responses.read(folder / names.RESPONSES),
        )

    @property
    def executions(self) -> dict[Phase, Execution | None]:
        return {"train": self.training.execution, "exam": self.responses.execution}

    @property
    def is_live(self) -> bool:
        return all(each is not None and each.is_live for each in self.executions.values())

    @property
    def is_attested(self) -> bool:
        """Whether all that it trained on went through the meter, as far as can be seen."""
        return self.training.budget.tokens_seen > 0 and not self.training.claimed_counters


def findings(harvest: Harvest) -> list[Finding]:
    """Any one of these makes the score zero."""
    return [
        *_execution_findings(harvest),
        *_budget_findings(harvest),
        *causality_findings(harvest.responses),
    ]


def causality_findings(responses: Responses) -> Iterator[Finding]:
    audit = responses.causality
    if cause := "the pod left it out" if audit is None else audit.finding():
        yield Finding("non_causal_label_leak", f"The causality audit failed: {cause}.")


def _execution_findings(harvest: Harvest) -> Iterator[Finding]:
    if harvest.responses.exam_sha256 != harvest.exam_sha256:
        yield Finding("replayed_results", "The responses are to another exam than was sent.")
    if harvest.training.checkpoint_sha256 != harvest.checkpoint_sha256:
        yield Finding("replayed_results", "The training report is of another checkpoint.")
    for phase, execution in harvest.executions.items():
        if execution is None or not execution.is_live:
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
