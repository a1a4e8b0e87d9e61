"""Finds the arithmetic that a model is examined in: the recipe's, or one that its kernels take."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from harness.runner.entry import device
from harness.runner.forward import logits_of

SIXTEEN_BITS = (torch.bfloat16, torch.float16)


@dataclass(frozen=True)
class Arithmetic:
    autocast: torch.dtype | None = None
    weights: torch.dtype | None = None

    def active(self) -> contextlib.AbstractContextManager[object]:
        if self.autocast is None:
            return contextlib.nullcontext()
        # A cache of cast weights would outlive a swap of snapshots, or an optimiser's step.
        return torch.autocast(device(), self.autocast, cache_enabled=False)

    def prepare(self, model: torch.nn.Module) -> torch.nn.Module:
        for each in model.parameters():
            if self.weights and each.is_floating_point():
                each.data = each.data.to(self.weights)
        return model


NAMED = {"fp32": Arithmetic(), "bf16": Arithmetic(torch.bfloat16)}
OTHERS = (Arithmetic(torch.float16), Arithmetic(torch.bfloat16, weights=torch.bfloat16))


def wanted_here(on_gpu: str) -> str:
    """The recipe's precision holds on a GPU. Few CPUs are fast in 16 bits."""
    return on_gpu if device() == "cuda" else "fp32"


@torch.no_grad()
def choose(model: torch.nn.Module, on_gpu: str) -> tuple[Arithmetic, bool]:
    """Prepare the model for the first arithmetic that it answers in. Also say if that rounds."""
    wanted = NAMED[wanted_here(on_gpu)]
    ids = torch.arange(1, 13, device=device())[None]
    weights = [(each, each.data) for each in model.parameters()]
    for arithmetic in dict.fromkeys([wanted, *NAMED.values(), *OTHERS]):
        # Whatever the model raises, the next may suit it.
        with contextlib.suppress(Exception), arithmetic.active(), _Rounding() as seen:
            if not logits_of(arithmetic.prepare(model), ids).isnan().any():
                return arithmetic, seen.rounds
    for each, data in weights:
        each.data = data
    return wanted, wanted.autocast is not None


class _Rounding(TorchFunctionMode):
    """Notes whether any operation gives a 16-bit tensor."""

    rounds = False

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self.rounds |= isinstance(result, torch.Tensor) and result.dtype in SIXTEEN_BITS
        return result
