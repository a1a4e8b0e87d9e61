"""Gets logits at the scored positions out of any model that keeps the miner contract."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from harness.runner.head import Forward, Identity, find_head, logits_at

Model = Callable[[torch.Tensor], Any]


class Scorer:
    def __init__(self, model: Model) -> None:
        self.head_positions = 0
        self._model = model
        self._head: Identity | None = None

    @torch.no_grad()
    def look_for_head(self, device: str) -> None:
        ids = torch.arange(1, 25, device=device).view(2, -1)
        with contextlib.suppress(Exception):  # whatever the model raises, the plain path remains
            self._head = find_head(self._forward, self._forward(ids), ids)

    def forget_head(self) -> None:
        self._head = None

    def logits(self, ids: torch.Tensor, bounds: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        """For each right-padded row of `ids`, the logits that predict its tokens `start:end`."""
        inputs = ids[:, :-1].contiguous()
        wanted = torch.zeros_like(inputs, dtype=torch.bool)
        for row, (start, end) in zip(wanted, bounds, strict=True):
            row[start - 1 : end - 1] = True
        if (found := self._through_head(self._forward, inputs, wanted)) is not None:
            return list(found.split([end - start for start, end in bounds]))
        logits = self._counted(inputs)  # (batch, time, vocabulary)
        if logits.shape[1] == inputs.shape[1]:
            return [
                row[start - 1 : end - 1] for row, (start, end) in zip(logits, bounds, strict=True)
            ]
        return [self._from_the_tail(row, *bound) for row, bound in zip(ids, bounds, strict=True)]

    def where(
        self, ids: torch.Tensor, wanted: torch.Tensor, forward: Forward | None = None
    ) -> torch.Tensor:
        """(positions, vocabulary) where `wanted` is set. Raises if the model truncates."""
        forward = forward or self._forward
        if (found := self._through_head(forward, ids, wanted)) is not None:
            return found
        self.head_positions += ids.numel()
        return forward(ids)[wanted]

    def _through_head(
        self, forward: Forward, ids: torch.Tensor, wanted: torch.Tensor
    ) -> torch.Tensor | None:
        found = None
        if self._head is not None:
            with contextlib.suppress(Exception):  # as above
                found = logits_at(forward, self._head, ids, wanted)
        self.head_positions += 0 if found is None else len(found)
        return found

    def _from_the_tail(self, row: torch.Tensor, start: int, end: int) -> torch.Tensor:
        """A model that truncates its input answers only for the last positions, so padding would
        take their place. Ask for the row alone, then for shorter prefixes until all are scored.
        """
        pieces: list[torch.Tensor] = []
        while end > start:
            pieces.insert(0, self._counted(row[None, : end - 1])[0, -(end - start) :])
            end -= len(pieces[0])
        return torch.cat(pieces)

    def _counted(self, ids: torch.Tensor) -> torch.Tensor:
        logits = logits_of(self._model, ids)
        self.head_positions += logits.shape[0] * logits.shape[1]
        return logits

    def _forward(self, ids: torch.Tensor) -> torch.Tensor:
        return unwrap(self._model(ids))


def unwrap(output: Any) -> torch.Tensor:
    logits = output.logits if hasattr(output, "logits") else output
    if isinstance(logits, tuple | list):
        logits = logits[0]
    if not isinstance(logits, torch.Tensor):
        raise TypeError(f"the model returned a {type(logits).__name__}, not [B, T, V] logits")
    return logits


def logits_of(model: Model, ids: torch.Tensor) -> torch.Tensor:
    logits = unwrap(model(ids.contiguous()))
    if logits.ndim != 3 or len(logits) != len(ids) or not 0 < logits.shape[1] <= ids.shape[1]:
        raise TypeError(f"for {ids.shape} the model returned {logits.shape}, not [B, T, V] logits")
    return logits
