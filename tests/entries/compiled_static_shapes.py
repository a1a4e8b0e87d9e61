"""Compiled in place in build_model, with a speedrun's flags. backend="eager" only saves CPU."""

import torch
import torch.nn.functional as F
from torch import nn


def build_model(ctx):
    model = Tiny(ctx["vocab_size"])
    model.compile(dynamic=False, fullgraph=True, backend="eager")
    return model


class Tiny(nn.Module):
    def __init__(self, vocab):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocab, 8), nn.Linear(8, vocab)

    def forward(self, ids):
        return self.head(self.embed(ids))


def train(model, ctx):
    optimizer = torch.optim.AdamW(model.parameters(), 0.05)
    for step, (ids, labels) in enumerate(ctx["train_stream"]):
        loss = F.cross_entropy(model(ids).flatten(0, 1), labels.flatten())
        loss.backward(), optimizer.step(), optimizer.zero_grad()
        ctx["telemetry"].report(loss=loss, step=step)
