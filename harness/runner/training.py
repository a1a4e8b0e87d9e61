"""Calls the miner's `build_model` and `train`, then hands the weights to the examiner."""

import json
from pathlib import Path
from types import ModuleType

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from harness.protocol.frames import RAISED_AT_THE_END
from harness.runner import flops, passes, telemetry, tokenizer
from harness.runner.entry import Context, build_model, open_entry
from harness.runner.link import Header, Link
from harness.runner.relay import Relay
from harness.runner.stream import BudgetExhausted, TrainStream
from harness.runner.telemetry import FinishEvaluation, finite
from harness.runner.weights import Weights, describe

STAYS_ON_CPU_PARAMS = 400_000_000
"""From this size on FLOPs are not counted, to leave the GPU free for workers that are spawned."""
LEFT_ON_CPU = (
    "an optimiser took a step, and the GPU was never used. From 400M parameters on, `train` must "
    'move the model to ctx["device"] itself, and set stream.device to it'
)

SIDECAR_FOLDERS = ("prism_ddp", "dense_1b_ddp", "loopmoe_ddp")
MAX_SIDECAR_REPORTS = 100_000


def train(link: Link, job: Header) -> None:
    entry, ctx = open_entry(link, job)
    link.tell("imported", gpu_type=ctx["gpu_type"])

    source, (data, eos_token_id) = _choose_tokenizer(entry, ctx)
    accepted, tokenizer_json = link.ask("tokenizer", data, source=source, eos_token_id=eos_token_id)
    ctx["tokenizer"] = tokenizer.MinerTokenizer(bytes(tokenizer_json), accepted["eos_token_id"])
    ctx["vocab_size"] = accepted["vocab_size"]
    stream = ctx["train_stream"] = TrainStream(ctx)
    workdir, seq_len = Path.cwd(), ctx["seq_len"]

    model = build_model(entry, ctx)
    weights = Weights(model)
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
    analytic = [flops.analytic(model, accepted["vocab_size"], n) for n in (seq_len, seq_len + 1)]
    start, _ = link.ask(
        "built",
        n_params=n_params,
        tensors=describe(weights.unique()[0]),
        analytic_flops=analytic[0],
        attention_flops=max(0, analytic[1] - analytic[0]),
        counted_flops=counted,
    )
    stream.follow(model)
    Relay(link, stream.draw)
    if job["is_trial"]:
        register_optimizer_step_post_hook(lambda *_: setattr(stream, "has_stepped", True))
    stream.mirror(start["budget"])
    ctx |= {"guard": stream.guard, "flops_per_token_probe": start["budget"]["flops_per_token"]}

    returned, reason = None, "train_returned"
    try:
        returned = entry.train(model, ctx)
    except BudgetExhausted:
        reason = f"budget_{stream.binding_cap}"
    except FinishEvaluation:
        reason = "finish_evaluation"
    except Exception as error:
        # Code may count on a long run, for a best checkpoint or an average over its last steps.
        if not job["is_trial"] or stream.binding_cap == "none":
            raise
        reason = f"{RAISED_AT_THE_END}{error!a}"[:500]
    is_left_behind = n_params >= STAYS_ON_CPU_PARAMS and ctx["device"] == "cuda"
    if stream.has_stepped and is_left_behind and not torch.cuda.max_memory_allocated():
        raise RuntimeError(LEFT_ON_CPU)
    forward_sidecar(workdir)
    counters = {name: finite(value) for name, value in stream.claims.items()}
    link.lock.acquire()  # for good: a worker or a thread that still prefetches gets no further
    link.tell(
        "trained",
        finish_reason=reason,
        train_metrics=_scalars(returned),
        counters=counters,
        passed=passes.take(),
    )
    weights.send(link)


def _choose_tokenizer(entry: ModuleType, ctx: Context) -> tuple[str, tuple[bytes, int | None]]:
    folder = Path(ctx["automodel"]["applied_dir"], "tokenizer")
    if folder.is_dir():
        return "tree", tokenizer.export(tokenizer.load_folder(folder))
    if hasattr(entry, "build_tokenizer"):
        return "hook", tokenizer.export(entry.build_tokenizer(ctx))
    return "default", (b"", None)


def forward_sidecar(workdir: Path) -> None:
    """Pass on the reports that spawned workers left in a `telemetry.json`, and nothing else."""
    for path in (workdir / folder / "telemetry.json" for folder in SIDECAR_FOLDERS):
        if not path.is_file():
            continue
        try:
            for point in json.loads(path.read_bytes())["reports"][:MAX_SIDECAR_REPORTS]:
                telemetry.report(point["loss"], point["step"], point.get("grad_norm"))
        except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            print(f"{path} is not a usable telemetry sidecar: {error!r}")


def _scalars(returned: object) -> dict[str, object]:
    if not isinstance(returned, dict):
        return {}
    scalars: dict[str, object] = {}
    for name, value in returned.items():
        if isinstance(value, str):
            scalars[str(name)[:64]] = value[:256].encode(errors="replace").decode()
        elif isinstance(value, int | float) or getattr(value, "ndim", None) == 0:
            scalars[str(name)[:64]] = value if isinstance(value, int) else finite(value)
    return dict(list(scalars.items())[:64])
