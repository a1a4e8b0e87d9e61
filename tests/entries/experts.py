"""Dropless experts with a balancing loss, extra state, torchao's QAT, and an offline wandb run."""

import torch
import torch.nn.functional as F
import wandb
from torch import nn
from torchao.quantization import quantize_
from torchao.quantization.qat import IntxFakeQuantizeConfig, QATConfig


class Mixture(nn.Module):
    def __init__(self, vocab, width=32, experts=4):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocab, width), nn.Linear(width, vocab, bias=False)
        self.router = nn.Linear(width, experts)
        self.experts = nn.Parameter(0.1 * torch.randn(experts, width, width))
        self.register_buffer("load", torch.zeros(experts, dtype=torch.long))

    def get_extra_state(self):
        return {"routing": "top-1"}

    def set_extra_state(self, state):
        assert state == {"routing": "top-1"}

    def forward(self, ids):
        x = self.embed(ids)
        shares = self.router(x).softmax(-1)
        gate, chosen = shares.max(-1)
        if self.training:
            self.load += chosen.flatten().bincount(minlength=len(self.load))
        x = x + gate[..., None] * torch.einsum("btd,btde->bte", x, self.experts[chosen])
        return self.head(x), shares.mean((0, 1)).square().sum()


def build_model(ctx):
    return Mixture(ctx["vocab_size"])


def train(model, ctx):
    run = wandb.init(project="experts")
    weights = IntxFakeQuantizeConfig(torch.int8, "per_channel")
    quantize_(model, QATConfig(weight_config=weights), lambda _, name: name == "head")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    for step, (ids, labels) in enumerate(ctx["train_stream"].batches()):
        logits, balance = model(ids)
        loss = F.cross_entropy(logits.flatten(0, 1), labels.flatten())
        (loss + 0.01 * balance).backward()
        optimizer.step()
        optimizer.zero_grad()
        run.log({"loss": loss.item()})
        ctx["telemetry"].report(loss=loss, step=step)
    run.finish()
