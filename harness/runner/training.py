"""Calls the miner's `build_model` and `train`, then hands the weights to the examiner."""

import sys
from typing import Any

from harness.runner.entry import build_model, open_entry
from harness.runner.link import Header, Link
from harness.runner.stream import BudgetExhausted, TrainStream
from harness.runner.telemetry import FinishEvaluation, Telemetry, finite
from harness.runner.tokenizer import MinerTokenizer
from harness.runner.weights import describe, send_weights, unique_tensors

STAYS_ON_CPU_PARAMS = 400_000_000
"""From this size on, miner code places the model and its batches, and may spawn workers first."""


def train(link: Link, job: Header) -> None:
    telemetry: Any = Telemetry(link)
    sys.modules["prism_telemetry"] = telemetry
    entry, ctx = open_entry(job)
    link.tell("imported")

    accepted, data = link.ask("tokenizer", source="default", eos_token_id=None)
    ctx["tokenizer"] = MinerTokenizer(bytes(data), accepted["eos_token_id"])
    ctx["vocab_size"] = accepted["vocab_size"]
    stream = TrainStream(link, ctx)
    ctx |= {"telemetry": telemetry, "train_stream": stream}

    model = build_model(entry, ctx)
    n_params = sum(parameter.numel() for parameter in model.parameters())
    start, _ = link.ask("built", n_params=n_params, tensors=describe(unique_tensors(model)[0]))
    stream.mirror(start["budget"])
    ctx |= {"guard": stream.guard, "flops_per_token_probe": stream.flops_per_token}
    if n_params < STAYS_ON_CPU_PARAMS:
        model.to(ctx["device"])
    else:
        stream.device = "cpu"

    returned, reason = None, "train_returned"
    try:
        returned = entry.train(model, ctx)
    except BudgetExhausted as exhausted:
        reason = f"budget_{exhausted.cap}"
    except FinishEvaluation:
        reason = "finish_evaluation"
    link.tell("trained", finish_reason=reason, train_metrics=_scalars(returned))
    send_weights(link, model)


def _scalars(returned: object) -> dict[str, object]:
    if not isinstance(returned, dict):
        return {}
    scalars: dict[str, object] = {}
    for name, value in returned.items():
        if isinstance(value, str):
            scalars[str(name)[:64]] = value[:256]
        elif isinstance(value, int | float):
            scalars[str(name)[:64]] = value if isinstance(value, int) else finite(value)
    return dict(list(scalars.items())[:64])
