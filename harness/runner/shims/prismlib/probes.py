"""A loss probe for miner code's own use. Nothing that it returns is scored."""

from collections.abc import Iterable
from typing import Any

import torch

from harness.runner.forward import logits_of


@torch.no_grad()
def teacher_forced_ce(
    model: torch.nn.Module, tok: Any, texts: Iterable[str], device: str | torch.device, seq_len: int
) -> float:
    """The mean over texts of the cross-entropy a token, in nats, each text cut to `seq_len`."""
    was_training = model.training
    model.eval()
    losses = []
    try:
        for text in texts:
            tokens = tok(text, add_special_tokens=False)["input_ids"]
            ids = torch.tensor(tokens[:seq_len]).to(device)
            if len(ids) > 1:
                logits = logits_of(model, ids[None, :-1])[0].float()
                losses.append(torch.nn.functional.cross_entropy(logits, ids[-len(logits) :]).item())
    finally:
        model.train(was_training)
    return sum(losses) / len(losses) if losses else float("nan")
