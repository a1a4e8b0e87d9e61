"""Trains one fresh build for a few steps."""

import numpy as np
import torch
import torch.nn.functional as F

from harness.runner.devices import device
from harness.runner.forward import logits_of
from harness.runner.link import Header
from harness.runner.served import Served, read_ids


def train_build(served: Served, request: Header, payload: bytearray) -> bytes:
    """Replies with the parameter count and then each batch's loss, as float64."""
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
