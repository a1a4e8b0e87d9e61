"""Gets logits at the scored positions out of any model that keeps the miner contract.

The output layer, or head, runs only at those positions, so memory is not length x vocabulary. It is
found by watching one forward pass, and used only if the shortcut gives that pass's own logits. This
saves cost and proves nothing: whatever comes out is still a claim.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

PRODUCTS = {torch.nn.functional.linear, torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__}
Model = Callable[[torch.Tensor], Any]
Forward = Callable[[torch.Tensor], torch.Tensor]
Identity = tuple[int, torch.Size]
"""A weight matrix, by its address and shape."""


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


class Scorer:
    def __init__(self, model: Model) -> None:
        self.head_positions = 0
        self._model = model
        self._head: Identity | None = None

    @torch.no_grad()
    def look_for_head(self, device: str, *, rounds: bool = False) -> None:
        ids = torch.arange(1, 25, device=device).view(2, -1)
        with contextlib.suppress(Exception):  # whatever the model raises, the plain path remains
            self._head = find_head(self._forward, self._forward(ids), ids, rounds)

    def forget_head(self) -> None:
        self._head = None

    def logits(self, ids: torch.Tensor, bounds: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        """Return, for each right-padded row, the logits that predict its tokens `start:end`."""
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
        """Return logits (positions, vocabulary) at `wanted`. Raises if the model truncates."""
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
        """Score one row of a model that truncates its input, and so answers only for the end.

        Padding would take the place of those positions, so the row is asked alone, and then in
        shorter prefixes until every token is scored.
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
    """Return logits (positions, vocabulary) at the mask `wanted`, or None if the shortcut fails."""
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


def find_head(
    forward: Forward, plain: torch.Tensor, ids: torch.Tensor, rounds: bool = False
) -> Identity | None:
    """Return the last matrix multiplied, if the shortcut through it gives the `plain` logits."""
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
    rounding = 1e-3 if plain.dtype == torch.float32 and not rounds else 0.1
    agrees = short is not None and torch.allclose(short, plain[wanted], atol=rounding, rtol=1e-3)
    return seen[-1] if agrees else None
