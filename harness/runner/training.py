"""Calls the miner's `build_model` and `train`, then hands the weights to the examiner."""

import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.runner import flops, tokenizer
from harness.runner.entry import Context, build_model, open_entry
from harness.runner.link import Header, Link
from harness.runner.sidecar import forward_sidecar
from harness.runner.stream import BudgetExhausted, TrainStream
from harness.runner.telemetry import FinishEvaluation, Telemetry, finite
from harness.runner.weights import describe, send_weights, unique_tensors

STAYS_ON_CPU_PARAMS = 400_000_000
"""From this size on FLOPs are not counted, to leave the GPU free for workers that are spawned."""


def train(link: Link, job: Header) -> None:
    telemetry: Any = Telemetry(link)
    sys.modules["prism_telemetry"] = telemetry
    entry, ctx = open_entry(link, job)
    link.tell("imported", gpu_type=ctx["gpu_type"])

    source, (data, eos_token_id) = _choose_tokenizer(entry, ctx)
    accepted, tokenizer_json = link.ask("tokenizer", data, source=source, eos_token_id=eos_token_id)
    ctx["tokenizer"] = tokenizer.MinerTokenizer(bytes(tokenizer_json), accepted["eos_token_id"])
    ctx["vocab_size"] = accepted["vocab_size"]
    stream = TrainStream(link, ctx)
    ctx |= {"telemetry": telemetry, "train_stream": stream}
    workdir, seq_len = Path.cwd(), ctx["seq_len"]

    model = build_model(entry, ctx)
    n_params = sum(parameter.numel() for parameter in model.parameters())
    counted = []
    if n_params >= STAYS_ON_CPU_PARAMS:
        stream.device = "cpu"
    else:
        model.to(ctx["device"])
    if accepted["flops_seeds"] and n_params < min(STAYS_ON_CPU_PARAMS, ctx["max_params"] + 1):
        counted = flops.counted(
            model, vocab_size=accepted["vocab_size"], seq_len=seq_len, seeds=accepted["flops_seeds"]
        )
    start, _ = link.ask(
        "built",
        n_params=n_params,
        tensors=describe(unique_tensors(model)[0]),
        analytic_flops=flops.analytic(model, seq_len),
        counted_flops=counted,
    )
    stream.send_snapshot = lambda: send_weights(link, model)
    stream.mirror(start["budget"])
    ctx |= {"guard": stream.guard, "flops_per_token_probe": start["budget"]["flops_per_token"]}

    returned, reason = None, "train_returned"
    try:
        returned = entry.train(model, ctx)
    except BudgetExhausted as exhausted:
        reason = f"budget_{exhausted.cap}"
    except FinishEvaluation:
        reason = "finish_evaluation"
    forward_sidecar(workdir, telemetry)
    counters = {name: finite(value) for name, value in stream.claims.items()}
    link.tell("trained", finish_reason=reason, train_metrics=_scalars(returned), counters=counters)
    send_weights(link, model)


def _choose_tokenizer(entry: ModuleType, ctx: Context) -> tuple[str, tuple[bytes, int | None]]:
    folder = Path(ctx["automodel"]["applied_dir"], "tokenizer")
    if folder.is_dir():
        return "tree", tokenizer.export(tokenizer.load_folder(folder))
    if hasattr(entry, "build_tokenizer"):
        return "hook", tokenizer.export(entry.build_tokenizer(ctx))
    return "default", (b"", None)


def _scalars(returned: object) -> dict[str, object]:
    if not isinstance(returned, dict):
        return {}
    scalars: dict[str, object] = {}
    for name, value in returned.items():
        if isinstance(value, str):
            scalars[str(name)[:64]] = value[:256].encode(errors="replace").decode()
        elif isinstance(value, int | float):
            scalars[str(name)[:64]] = value if isinstance(value, int) else finite(value)
    return dict(list(scalars.items())[:64])
