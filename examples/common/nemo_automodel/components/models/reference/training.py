"""Muon and AdamW on the harness's stream, until the FLOPs budget is spent."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from nemo_automodel.components.models.reference.batches import (
    rows_left,
    rows_per_pass,
    rows_per_step,
)
from nemo_automodel.components.models.reference.muon import Muon
from nemo_automodel.components.models.reference.transformer import Transformer
from torch import Tensor

# Tuned on runs of 200 and 800 steps, as docs/performance.md describes. Nothing is tuned at 1B.
LR_TIMES_WIDTH = 2.0
"""Adam's best rate falls about as 1 / width: this gives 3e-2 at width 64 and 1e-3 at 2,048."""
MUON_LR = 0.03
MUON_MOMENTUM = 0.8
MAX_WARMUP_STEPS = 500
WARMUP_FRACTION = 0.02
DECAY_FRACTION = 0.7
FINAL_LR_SCALE = 0.05
WEIGHT_DECAY = 0.03
MAX_GRAD_NORM = 1.0
ENOUGH_SPENT = 0.999
"""A last, smaller batch for the rest of the budget would not be worth compiling for."""
REPORT_EVERY = 20
"""Reading a loss waits for the GPU, so the losses of this many steps are read together."""


def lr_scale(ctx: Mapping[str, Any]) -> float:
    """Warm up, hold, then decay so as to end with whichever cap is nearest.

    The clock has no say until the decay, so a run that is well inside its wall cap trains to the
    same weights every time.
    """
    stream, max_steps = ctx["train_stream"], ctx["max_train_steps"]
    spent = max(
        stream.batches_yielded / max_steps,
        stream.spend_fraction,
        stream.wall_s() / (3600 * ctx["train_hours_cap"]),
    )
    warmup = stream.batches_yielded / min(MAX_WARMUP_STEPS, WARMUP_FRACTION * max_steps)
    decay = max(FINAL_LR_SCALE, (1 - spent) / DECAY_FRACTION)
    return min(warmup, 1.0, decay)


def make_optimizers(model: Transformer) -> list[torch.optim.Optimizer]:
    """Muon for the blocks' linear layers, and AdamW for the embedding and all that is left."""
    matrices = [each.weight for each in model.blocks.modules() if isinstance(each, torch.nn.Linear)]
    taken = {*matrices, model.embedding.weight}
    others = [each for each in model.parameters() if each not in taken]
    return [
        Muon(matrices, lr=MUON_LR, momentum=MUON_MOMENTUM, weight_decay=WEIGHT_DECAY),
        torch.optim.AdamW(
            [{"params": [model.embedding.weight]}, {"params": others, "weight_decay": 0.0}],
            lr=LR_TIMES_WIDTH / model.geometry.d_model,
            betas=(0.9, 0.95),
            weight_decay=WEIGHT_DECAY,
            fused=True,
        ),
    ]


def summed_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="sum")


def train(model: Transformer, ctx: Mapping[str, Any]) -> dict[str, float]:
    stream, device = ctx["train_stream"], torch.device(ctx["device"])
    on_gpu, loss_of = device.type == "cuda", summed_loss
    model.to(device).train()
    if on_gpu:  # block by block, so that alike layers share one compiled graph
        loss_of = torch.compile(summed_loss)
        for block in model.blocks:
            block.compile()
    optimizers = make_optimizers(model)
    peaks = [(group, group["lr"]) for each in optimizers for group in each.param_groups]
    rows, most_rows = rows_per_step(ctx), rows_per_pass(model, ctx)
    stream.batch_size, stream.device = rows, device

    log = LossLog(ctx["telemetry"])
    for ids, labels in stream.batches():
        loss = torch.zeros((), device=device)
        passes = math.ceil(len(ids) / most_rows)
        for some_ids, some_labels in zip(ids.chunk(passes), labels.chunk(passes), strict=True):
            with torch.autocast(device.type, dtype=torch.bfloat16, enabled=on_gpu):
                share = loss_of(model(some_ids), some_labels) / labels.numel()
            share.backward()
            loss += share.detach()
        grad_norm = torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRAD_NORM)
        scale = lr_scale(ctx)
        for group, peak in peaks:
            group["lr"] = peak * scale
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()
        log.add(stream.batches_yielded, loss, grad_norm)
        if stream.spend_fraction < ENOUGH_SPENT:
            stream.batch_size = max(1, min(rows, rows_left(stream)))
    log.flush()
    return {"rows": rows, "steps": stream.batches_yielded, "final_loss": log.last_loss}


class LossLog:
    """Keeps each step's loss on the device, and reports them a few steps at a time."""

    def __init__(self, telemetry: Any) -> None:
        self.last_loss = math.nan
        self._telemetry = telemetry
        self._pending: dict[int, Tensor] = {}

    def add(self, step: int, loss: Tensor, grad_norm: Tensor) -> None:
        self._pending[step] = torch.stack([loss, grad_norm])
        if step == 1 or step % REPORT_EVERY == 0:
            self.flush()

    def flush(self) -> None:
        """Ends the run if the loss is no longer finite."""
        pending, self._pending = self._pending, {}
        values = torch.stack([*pending.values()]).tolist() if pending else []
        for step, (self.last_loss, grad_norm) in zip(pending, values, strict=True):
            self._telemetry.report(loss=self.last_loss, step=step, grad_norm=grad_norm)
            if not math.isfinite(self.last_loss):
                self._telemetry.finish_evaluation()
