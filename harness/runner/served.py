"""The model that an exam jail holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from harness.runner.devices import device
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
    """Waits for the device, so a reply never leaves before its work is done."""
    return numbers.detach().float().cpu().numpy().astype("<f4").tobytes()
