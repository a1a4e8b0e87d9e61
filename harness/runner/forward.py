"""Gets logits at the scored positions out of any model that keeps the miner contract."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Model = Callable[[torch.Tensor], Any]


def scored_logits(
    model: Model, ids: torch.Tensor, bounds: Sequence[Sequence[int]]
) -> list[torch.Tensor]:
    """For each right-padded row of `ids`, the logits that predict its tokens `start:end`."""
    logits = logits_of(model, ids[:, :-1])  # (batch, time, vocabulary)
    if logits.shape[1] == ids.shape[1] - 1:
        return [row[start - 1 : end - 1] for row, (start, end) in zip(logits, bounds, strict=True)]
    return [
        _from_the_tail(model, row, start, end)
        for row, (start, end) in zip(ids, bounds, strict=True)
    ]


def _from_the_tail(model: Model, row: torch.Tensor, start: int, end: int) -> torch.Tensor:
    """A model that truncates its input answers only for the last positions, so padding would
    take their place. Ask for the row alone, then for ever shorter prefixes until all are scored.
    """
    pieces: list[torch.Tensor] = []
    while end > start:
        pieces.insert(0, logits_of(model, row[None, : end - 1])[0, -(end - start) :])
        end -= len(pieces[0])
    return torch.cat(pieces)


def logits_of(model: Model, ids: torch.Tensor) -> torch.Tensor:
    output = model(ids.contiguous())
    logits = output.logits if hasattr(output, "logits") else output
    if isinstance(logits, tuple | list):
        logits = logits[0]
    if not (
        isinstance(logits, torch.Tensor)
        and logits.ndim == 3
        and len(logits) == len(ids)
        and 0 < logits.shape[1] <= ids.shape[1]
    ):
        found = getattr(logits, "shape", type(logits).__name__)
        raise TypeError(f"for ids of {ids.shape} the model returned {found}, not [B, T, V] logits")
    return logits
