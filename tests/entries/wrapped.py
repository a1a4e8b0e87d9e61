"""Wrappers put on during training: DDP, weight norm, and one of its own around a shared layer."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn


class Counted(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.calls = inner, 0

    def forward(self, x):
        self.calls += 1
        return self.inner(x)


class Looped(nn.Module):
    def __init__(self, vocab, width=16):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocab, width), nn.Linear(width, vocab)
        self.layers = nn.ModuleList([nn.Linear(width, width)] * 2)

    def forward(self, ids):
        x = self.embed(ids)
        for layer in self.layers:
            x = x + layer(x).tanh()
        return self.head(x)


def build_model(ctx):
    return Looped(ctx["vocab_size"])


def train(model, ctx):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    model.layers = nn.ModuleList(map(Counted, model.layers))
    nn.utils.parametrizations.weight_norm(model.head)
    model.embed = nn.parallel.DistributedDataParallel(model.embed)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    for step, (ids, labels) in enumerate(ctx["train_stream"]):
        loss = F.cross_entropy(model(ids).flatten(0, 1), labels.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        ctx["telemetry"].report(loss=loss, step=step)
