"""The model that an exam jail serves, and what the handlers of its requests share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from harness.runner.entry import device
from harness.runner.forward import Scorer
from harness.runner.link import Header


@dataclass(frozen=True)
class Served:
    model: torch.nn.Module
    scorer: Scorer
    paths: Mapping[str, str]
    build: Callable[[Mapping[str, object]], torch.nn.Module] | None
    """Calls the miner's `build_model` afresh, with these keys laid over `ctx`."""


Handler = Callable[[Served, Header, bytearray], bytes]
"""Answers one kind of request. If it raises, the request is unanswered."""


def read_ids(payload: bytearray, rows: int) -> torch.Tensor:
    return torch.frombuffer(payload, dtype=torch.int32).view(rows, -1).to(device()).long()


def to_bytes(numbers: torch.Tensor) -> bytes:
    """Encode numbers as float32. This waits for the device, so no reply precedes its work."""
    return numbers.detach().float().cpu().numpy().astype("<f4").tobytes()


class Pretrained(torch.nn.Module):
    """Gives a transformers model the interface of a miner's model."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor) -> Any:
        return self.model(ids, use_cache=False)

    def prism_packed(self, ids: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor) -> Any:
        added = torch.where(mask, 0.0, torch.finfo(torch.float32).min)[:, None]
        return self.model(ids, position_ids=positions, attention_mask=added, use_cache=False)

    def prism_prefill(self, ids: torch.Tensor) -> tuple[torch.Tensor, Any]:
        return self.prism_step(ids, None)

    def prism_step(self, ids: torch.Tensor, state: Any) -> tuple[torch.Tensor, Any]:
        output = self.model(ids, past_key_values=state, use_cache=True, logits_to_keep=1)
        return output.logits[:, -1], output.past_key_values
