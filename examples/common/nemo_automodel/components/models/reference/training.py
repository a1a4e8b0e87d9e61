"""AdamW on the harness's stream, until the harness says that the budget is spent."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from nemo_automodel.components.models.reference.transformer import Transformer

LR_TIMES_WIDTH = 0.64
"""Adam's best rate falls about as 1 / width: this gives 1e-2 at width 64 and 3e-4 at 2,048."""
MAX_WARMUP_STEPS = 500
DECAY_FRACTION = 0.4
FINAL_LR_SCALE = 0.05
WEIGHT_DECAY = 0.1
MAX_GRAD_NORM = 1.0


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
    warmup = stream.batches_yielded / min(MAX_WARMUP_STEPS, max_steps / 10)
    decay = max(FINAL_LR_SCALE, (1 - spent) / DECAY_FRACTION)
    return min(warmup, 1.0, decay)


def train(model: Transformer, ctx: Mapping[str, Any]) -> dict[str, float]:
    # Imported here, so that the model can be built where there is no harness.
    from prismlib.flops import BudgetExhausted

    stream, telemetry = ctx["train_stream"], ctx["telemetry"]
    device = torch.device(ctx["device"])
    model.to(device).train()

    peak_lr = LR_TIMES_WIDTH / model.geometry.d_model
    matrices = [p for p in model.parameters() if p.dim() > 1]
    vectors = [p for p in model.parameters() if p.dim() <= 1]
    optimizer = torch.optim.AdamW(
        [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}],
        betas=(0.9, 0.95),
        weight_decay=WEIGHT_DECAY,
        fused=True,
    )

    metrics = {"peak_lr": peak_lr}
    while True:
        try:
            ids, labels = stream.next_batch()
        except BudgetExhausted:
            return metrics

        with torch.autocast(device.type, dtype=torch.bfloat16, enabled=device.type == "cuda"):
            logits = model(ids.to(device))
            loss = F.cross_entropy(logits.flatten(0, 1), labels.to(device).flatten())
        nats = loss.item()
        if not math.isfinite(nats):
            telemetry.finish_evaluation()  # raises, which ends the run

        loss.backward()
        grad_norm = torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRAD_NORM).item()
        lr = peak_lr * lr_scale(ctx)
        for group in optimizer.param_groups:
            group["lr"] = lr
        optimizer.step()
        optimizer.zero_grad()

        telemetry.report(loss=nats, step=stream.batches_yielded, grad_norm=grad_norm)
        metrics.update(steps=stream.batches_yielded, final_loss=nats, final_lr=lr)
