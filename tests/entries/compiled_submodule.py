"""Compiles one submodule, which puts `_orig_mod` into the names of its weights."""

import torch
from torch import nn


class Tiny(nn.Module):
    def __init__(self, vocab, width=32):
        super().__init__()
        self.embed = nn.Embedding(vocab, width)
        self.block = nn.Sequential(nn.Linear(width, width), nn.GELU())
        self.head = nn.Linear(width, vocab)

    def forward(self, ids):
        return self.head(self.block(self.embed(ids)))


def build_model(ctx):
    return Tiny(ctx["vocab_size"])


def train(model, ctx):
    model.block = torch.compile(model.block, backend="eager")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for step, (ids, labels) in enumerate(ctx["train_stream"]):
        loss = nn.functional.cross_entropy(model(ids).flatten(0, 1), labels.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        ctx["telemetry"].report(loss=loss.item(), step=step)
