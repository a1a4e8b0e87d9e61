"""Trains well, then raises in the exam on rows over 24 tokens (a stand-in for any shape bug)."""

import torch
import torch.nn.functional as F
from torch import nn


class Bigram(nn.Module):
    def __init__(self, vocab):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocab, 8), nn.Linear(8, vocab)

    def forward(self, ids):
        if not self.training and ids.size(1) > 24:
            raise RuntimeError("MY_EVAL_BUG")
        return self.head(self.embed(ids))


def build_model(ctx):
    return Bigram(ctx["vocab_size"])


def train(model, ctx):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step, (ids, labels) in zip(range(3), ctx["train_stream"]):
        loss = F.cross_entropy(model(ids).flatten(0, 1), labels.flatten())
        loss.backward(), optimizer.step(), optimizer.zero_grad()
        print("MY_DEBUG_PRINT", step)
        ctx["telemetry"].report(loss=loss, step=step)
    return {"my_metric": 1.0}
