"""Estimates the cost of training on one token, from the model's shape and by counting steps."""

import math
import traceback
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from harness.protocol.frames import VOCAB_PADDING
from harness.runner.forward import logits_of

LOOKUPS = {
    nn.functional.embedding: 1,
    torch.embedding: 0,
    torch.index_select: 0,
    torch.Tensor.index_select: 0,
    torch.Tensor.__getitem__: 0,
}
"""The functions that look up rows of a table, each with the table's place in its arguments."""


def analytic(model: nn.Module, vocab_size: int, seq_len: int) -> float:
    """Return 6 x body x loops + 6 x head, plus 12 x layers x width x length for attention."""
    modules = list(model.modules())
    tables = [module.weight for module in modules if isinstance(module, nn.Embedding)]
    padded = range(vocab_size, vocab_size + VOCAB_PADDING)
    rows, width = next((table.shape for table in tables if len(table) in padded), (0, 0))
    width = width or max((table.shape[1] for table in tables), default=0)
    heads = [m for m in modules if isinstance(m, nn.Linear) and m.out_features in padded]
    head = {parameter for module in heads for parameter in module.parameters()}
    body = sum(parameter.numel() for parameter in set(model.parameters()) - head - set(tables))

    stacks = (
        len(m) for m in modules if isinstance(m, nn.ModuleList | nn.ModuleDict | nn.Sequential)
    )
    config = getattr(model, "config", None)
    layers = _declared(config, "num_hidden_layers", max(stacks, default=0))
    attends = any(
        word in type(m).__name__.lower() for m in modules for word in ("attn", "attention")
    )
    return (
        6 * body * _declared(model, "prism_loop_factor", 1)
        + 6 * (sum(parameter.numel() for parameter in head) or width * rows)
        + 12 * attends * layers * _declared(config, "hidden_size", width) * seq_len
    )


def counted(model: nn.Module, *, vocab_size: int, seq_len: int, seeds: list[int]) -> list[float]:
    """Count a token's FLOPs on random ids for each seed, leaving model and generators unchanged.

    The list is empty if the model cannot be counted, and the other estimates then stand. Compiled
    code runs eagerly meanwhile: dynamo would otherwise give up on it for the rest of the run.
    """
    from torch.utils.flop_counter import FlopCounterMode

    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    device = next(model.parameters(), torch.empty(0)).device
    costs = []
    try:
        with (
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            torch.compiler.set_stance("force_eager"),
        ):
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


@torch.no_grad()
def unread_elements(model: nn.Module, device: str) -> int:
    """Count the elements of lookup tables that a short forward pass never reads.

    A table is recognised by its use, so keeping a matrix in an `nn.Embedding` does not make it one.
    """
    matrices = [each for each in model.state_dict(keep_vars=True).values() if _is_matrix(each)]
    with _Reads(matrices) as reads:
        logits_of(model, torch.arange(1, 5, device=device)[None])
    return sum(max(0, each.numel() - count) for each, count in reads.counts.items() if count)


def _is_matrix(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim == 2


class _Reads(TorchFunctionMode):
    """Counts the elements read of each matrix: the rows for a lookup, and else all of them."""

    def __init__(self, matrices: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.counts = dict.fromkeys(matrices, 0)

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(isinstance(each, torch.Tensor) for each in tree_leaves(result)):
            for place, each in enumerate(tree_leaves((args, kwargs))):
                if _is_matrix(each) and each in self.counts:
                    self.counts[each] += (result if LOOKUPS.get(func) == place else each).numel()
        return result


def _declared(owner: object, name: str, found: float) -> float:
    """Return the value that the model declares if that raises the charge, or else `found`."""
    value = getattr(owner, name, None)
    return max(found, value) if isinstance(value, int | float) and math.isfinite(value) else found
