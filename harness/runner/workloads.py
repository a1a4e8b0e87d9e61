"""Handles the exam's workloads: decoding that the examiner times, and training a small build."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from harness.runner.entry import device
from harness.runner.forward import logits_of
from harness.runner.link import Header
from harness.runner.served import Served, read_ids, to_bytes

CACHED_API = ("prism_prefill", "prism_step")
MIN_LOGPROB = -100.0
"""Keeps a token that the model rules out from reading as a failure."""


@dataclass
class _Decoding:
    rows: int
    watched: torch.Tensor
    cached: bool
    state: Any = None
    """The model's cache if `cached`, and otherwise all the ids so far."""

    def reply(self, logits: torch.Tensor) -> bytes:
        """Encode only the watched tokens' log-probabilities, or the socket would be timed too."""
        logprobs = logits.reshape(self.rows, -1).float().log_softmax(-1)
        return to_bytes(logprobs[:, self.watched].clamp(min=MIN_LOGPROB))


class Decoder:
    """Holds one timed decoding at a time. Its methods are request handlers."""

    def __init__(self) -> None:
        self._current: _Decoding | None = None

    def offers_cache(self, served: Served, request: Header, payload: bytearray) -> bytes:
        return bytes([all(hasattr(served.model, name) for name in CACHED_API)])

    @torch.no_grad()
    def prefill(self, served: Served, request: Header, payload: bytearray) -> bytes:
        watched = torch.tensor(request["watched"], device=device())
        self._current = current = _Decoding(request["rows"], watched, request["cached"])
        ids = read_ids(payload, current.rows)
        model: Any = served.model
        logits, current.state = model.prism_prefill(ids) if current.cached else _plain(served, ids)
        return current.reply(logits)

    @torch.no_grad()
    def step(self, served: Served, request: Header, payload: bytearray) -> bytes:
        if (current := self._current) is None:
            raise RuntimeError("a step was asked for before any prompt")
        ids = read_ids(payload, current.rows)
        model: Any = served.model
        if current.cached:
            logits, current.state = model.prism_step(ids, current.state)
        else:
            logits, current.state = _plain(served, torch.cat([current.state, ids], dim=1))
        return current.reply(logits)

    def release(self, served: Served, request: Header, payload: bytearray) -> bytes:
        """Hand memory back to the driver, so that the next peak is the next workload's own."""
        self._current = None
        torch.cuda.empty_cache()
        return b""


def _plain(served: Served, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Run a whole forward pass, exactly as for a question about the token after `ids`."""
    rows, length = ids.shape
    padded = F.pad(ids, (0, 1))
    return torch.cat(served.scorer.logits(padded, [(length, length + 1)] * rows)), ids


def train_build(served: Served, request: Header, payload: bytearray) -> bytes:
    """Train a fresh build, and reply with its parameter count and each batch's loss, as float64."""
    if served.build is None:
        raise TypeError("a pretrained model cannot be built at another width")
    overrides = request["overrides"]
    model = served.build({**overrides, "arch": dict(overrides)}).to(device()).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=request["learning_rate"])
    losses = []
    for batch in read_ids(payload, request["steps"] * request["rows"]).split(request["rows"]):
        logits = logits_of(model, batch[:, :-1])
        labels = batch[:, -logits.shape[1] :]  # a model that truncates answers for the tail
        loss = F.cross_entropy(logits.float().flatten(0, 1), labels.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    n_params = sum(parameter.numel() for parameter in model.parameters())
    return np.array([n_params, *losses], dtype="<f8").tobytes()
