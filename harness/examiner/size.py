"""Counts a model's parameters from its tensors, and checks the count against the plan."""

from collections.abc import Sequence

from harness.protocol.claims import ITEM_BYTES, TensorSpec
from harness.protocol.order import TrainingBudget
from harness.protocol.report import RunFailed, Stage


def count_parameters(tensors: Sequence[TensorSpec]) -> int:
    """Count all elements, buffers included. An 8-byte element can hold two, so it counts twice."""
    return sum(tensor.elements * max(1, ITEM_BYTES[tensor.dtype] // 4) for tensor in tensors)


def check_range(n_params: int, plan: TrainingBudget, stage: Stage) -> None:
    if n_params > plan.max_params:
        reason, breach = "cap_exceeded", f"over the cap of {plan.max_params:,}"
    elif n_params < plan.min_params:
        reason, breach = "floor_missed", f"under the floor of {plan.min_params:,}"
    else:
        return
    message = f"the model holds {n_params:,} parameters, saved buffers included: {breach}"
    raise RunFailed(stage, reason, message, n_params=min(n_params, 1 << 62))
