"""Runs a model's output layer only where it is needed, so memory is not length x vocabulary.

The layer is found by watching one forward pass, and is used only if the shortcut gives that pass's
own logits. It is a matter of cost alone: whatever comes out is still a claim.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

PRODUCTS = {torch.nn.functional.linear, torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__}
Forward = Callable[[torch.Tensor], torch.Tensor]
Identity = tuple[int, torch.Size]
"""A weight matrix, by its address and shape."""


class _Products(TorchFunctionMode):
    """Lets `replace` swap the (batch, time, width) input of each product with a matrix."""

    def __init__(self, replace: Callable[[torch.Tensor, Identity], torch.Tensor]) -> None:
        super().__init__()
        self._replace = replace

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in PRODUCTS and len(args) > 1 and args[0].ndim == 3 and args[1].ndim == 2:
            args = (self._replace(args[0], (args[1].data_ptr(), args[1].shape)), *args[1:])
        return func(*args, **(kwargs or {}))


def logits_at(
    forward: Forward, head: Identity, ids: torch.Tensor, wanted: torch.Tensor
) -> torch.Tensor | None:
    """(positions, vocabulary) where the mask `wanted` is set, or None if the shortcut missed."""
    uses = 0

    def keep_wanted(hidden: torch.Tensor, weight: Identity) -> torch.Tensor:
        nonlocal uses
        if weight != head or hidden.shape[:2] != ids.shape:
            return hidden
        uses += 1
        return hidden[wanted][None]

    with _Products(keep_wanted):
        logits = forward(ids)
    return logits[0] if uses == 1 and logits.shape[:2] == (1, int(wanted.sum())) else None


def find_head(forward: Forward, plain: torch.Tensor, ids: torch.Tensor) -> Identity | None:
    """`plain` holds the logits of `ids` without any shortcut."""
    seen: list[Identity] = []

    def note(hidden: torch.Tensor, weight: Identity) -> torch.Tensor:
        seen.append(weight)
        return hidden

    with _Products(note):
        forward(ids)
    if not seen or plain.shape[:2] != ids.shape:
        return None
    wanted = (torch.arange(ids.numel(), device=ids.device) % 3 == 1).view_as(ids)
    short = logits_at(forward, seen[-1], ids, wanted)
    rounding = 1e-3 if plain.dtype == torch.float32 else 0.1
    agrees = short is not None and torch.allclose(short, plain[wanted], atol=rounding, rtol=1e-3)
    return seen[-1] if agrees else None
