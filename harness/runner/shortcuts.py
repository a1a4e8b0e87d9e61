"""Cheaper ways to the same logits. Each is tried against the plain path before it is offered."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch

from harness.protocol.precision import TOLERANCES, Precision
from harness.runner.entry import device
from harness.runner.forward import logits_of, unwrap
from harness.runner.link import Header
from harness.runner.served import Served, read_ids


@torch.no_grad()
def offered(model: Any, precision: Precision = "fp32") -> list[str]:
    """Return the names of the shortcuts that agree with the plain path on a short input."""
    ids = torch.arange(1, 13, device=device())[None]
    checks: dict[str, Callable[[], tuple[torch.Tensor, torch.Tensor]]] = {
        "shared": lambda: (logits_of(model, ids)[:, :8], logits_of(model, ids[:, :8])),
        "packed": lambda: (_packed_trial(model, ids), logits_of(model, ids)[:, 8:]),
        "cache": lambda: (_cached_trial(model, ids), logits_of(model, ids)[:, -1]),
    }
    found, allowed_nats = [], TOLERANCES[precision].shortcut_nats
    for name, check in checks.items():
        with contextlib.suppress(Exception):  # whatever the model raises, the plain path remains
            short, plain = (each.float().log_softmax(-1) for each in check())
            if short.shape == plain.shape and (short - plain).abs().mean() <= allowed_nats:
                found.append(name)
    return found


def _packed_trial(model: Any, ids: torch.Tensor) -> torch.Tensor:
    """Return the logits of the last four tokens, packed as the second of two endings."""
    packed = torch.cat([ids[:, :8], ids[:, :3], ids[:, 8:]], dim=1)
    positions = torch.tensor([[*range(11), *range(8, 12)]], device=ids.device)
    endings = torch.tensor([[0] * 8 + [1] * 3 + [2] * 4], device=ids.device)
    return unwrap(model.prism_packed(packed, positions, _mask(endings)))[:, 11:]


def _cached_trial(model: Any, ids: torch.Tensor) -> torch.Tensor:
    logits, state = model.prism_prefill(ids[:, :-2])
    for at in (-2, -1):
        logits, state = model.prism_step(ids[:, at, None], state)
    found: torch.Tensor = logits.reshape(1, -1)
    return found


def _mask(endings: torch.Tensor) -> torch.Tensor:
    """Return a (batch, query, key) mask of the keys up to the query, in the stem or its ending."""
    mask = endings[:, None] == endings[:, :, None]
    return mask.logical_or_(endings[:, None] == 0).tril_()


def shared_logits(
    served: Served, request: Header, payload: bytearray
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Return each read's logits and targets. A column that several spans read is computed once."""
    ids, positions, endings = read_ids(payload, 3 * len(request["reads"])).chunk(3)
    reads = [(row, *read) for row, some in enumerate(request["reads"]) for read in some]
    wanted = torch.zeros_like(ids, dtype=torch.bool)
    for row, columns, _ in reads:
        wanted[row, columns] = True
    model: Any = served.model
    forward = None
    if request["packed"]:
        mask = _mask(endings)

        def forward(ids: torch.Tensor) -> torch.Tensor:
            return unwrap(model.prism_packed(ids, positions, mask))

    logits = served.scorer.where(ids.contiguous(), wanted, forward)
    place = wanted.flatten().cumsum(0).view_as(wanted) - 1
    return [
        (logits[place[row, columns]], torch.tensor(targets, device=ids.device))
        for row, columns, targets in reads
    ]


def branch_logits(
    served: Served, request: Header, payload: bytearray
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yield the logits and the target for each token of each branch from one cached context."""
    model: Any = served.model
    after_context, shared = model.prism_prefill(read_ids(payload, 1))
    after_context = after_context.clone()  # the model may write its next logits over these
    served.scorer.head_positions += 1
    for branch in request["branches"]:
        tokens = torch.tensor(branch, device=device())[:, None]
        logits, state = after_context, copy.deepcopy(shared) if len(branch) > 1 else None
        for at, token in enumerate(tokens):
            if at:
                logits, state = model.prism_step(tokens[at - 1, None], state)
                served.scorer.head_positions += 1
            yield logits.reshape(1, -1), token
