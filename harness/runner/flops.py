"""The cost of training on one token, from the model's shape and from counting a few steps."""

import math
import traceback

import torch
from torch import nn

from harness.runner.forward import logits_of


def analytic(model: nn.Module, seq_len: int) -> float:
    """6 x body x loops + 6 x head, and 12 x layers x width x length where there is attention."""
    modules = list(model.modules())
    tables = [module.weight for module in modules if isinstance(module, nn.Embedding)]
    vocab_size = max((table.shape[0] for table in tables), default=0)
    width = max((table.shape[1] for table in tables), default=0)
    heads = [m for m in modules if isinstance(m, nn.Linear) and m.out_features == vocab_size]
    head = {parameter for module in heads for parameter in module.parameters()}
    body = sum(parameter.numel() for parameter in set(model.parameters()) - head - set(tables))

    stacks = (len(m) for m in modules if isinstance(m, nn.ModuleList | nn.Sequential))
    config = getattr(model, "config", None)
    layers = _declared(config, "num_hidden_layers", max(stacks, default=0))
    attends = any(
        word in type(m).__name__.lower() for m in modules for word in ("attn", "attention")
    )
    return (
        6 * body * _declared(model, "prism_loop_factor", 1)
        + 6 * (sum(parameter.numel() for parameter in head) or width * vocab_size)
        + 12 * attends * layers * _declared(config, "hidden_size", width) * seq_len
    )


def counted(model: nn.Module, *, vocab_size: int, seq_len: int, seeds: list[int]) -> list[float]:
    """Forward and backward on random ids, leaving no mark on the model or the generators.

    Empty if the model cannot be counted, in which case the other estimates stand.
    """
    from torch.utils.flop_counter import FlopCounterMode

    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    device = next(model.parameters(), torch.empty(0)).device
    costs = []
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            for seed in seeds:
                generator = torch.Generator().manual_seed(seed)
                ids = torch.randint(vocab_size, (1, seq_len), generator=generator).to(device)
                with FlopCounterMode(display=False) as counter:
                    logits_of(model, ids).float().sum().backward()
                costs.append(counter.get_total_flops() / seq_len)
    except Exception:  # noqa: BLE001  (whatever the model raises, training may still work)
        print("FLOPs could not be counted, so they are estimated from the model's shape:")
        traceback.print_exc(limit=-1)
        costs = []
    model.zero_grad(set_to_none=True)
    with torch.no_grad():
        for buffer, before in buffers:
            if buffer.shape == before.shape:
                buffer.copy_(before)
    return costs


def _declared(owner: object, name: str, found: float) -> float:
    """A declaration counts only where it raises the charge."""
    value = getattr(owner, name, None)
    return max(found, value) if isinstance(value, int | float) and math.isfinite(value) else found
