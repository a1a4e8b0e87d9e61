"""A speedrun's habits: value embeddings, a padded head, bf16 tables, and a log of its own code."""

import argparse
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

CODE = Path(sys.argv[0]).read_text()
parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, default=16)
ARGS = parser.parse_args()


class CastedLinear(nn.Linear):
    def forward(self, x):
        return F.linear(x, self.weight.type_as(x))


class GPT(nn.Module):
    def __init__(self, vocab, width):
        super().__init__()
        self.embed = nn.Embedding(vocab, width)
        self.value_embeds = nn.ModuleList(nn.Embedding(vocab, width) for _ in range(3))
        self.bigrams = nn.Embedding(5 * vocab, width)
        self.qkv = CastedLinear(width, 3 * width, bias=False)
        self.mix = nn.Parameter(torch.full((3,), 0.3))
        self.head = CastedLinear(width, vocab + 128, bias=False)

    def forward(self, ids):
        pairs = (31 * F.pad(ids, (1, 0))[:, :-1] + ids) % self.bigrams.num_embeddings
        x = (self.embed(ids) + self.bigrams(pairs)).float()
        q, k, v = self.qkv(F.rms_norm(x, x.shape[-1:]))[:, None].chunk(3, -1)
        for share, table in zip(self.mix, self.value_embeds, strict=True):
            v = v + share * table(ids)[:, None]
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True)[:, 0]
        return 30 * torch.sigmoid(self.head(x) / 7.5)


def build_model(ctx):
    model = GPT(ctx["vocab_size"], ARGS.width)
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            module.bfloat16()
    return torch.compile(model, dynamic=False, backend="aot_eager")


def train(model, ctx):
    assert "value_embeds" in CODE
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for step, (ids, labels) in enumerate(ctx["train_stream"]):
        loss = F.cross_entropy(model(ids).flatten(0, 1), labels.flatten())
        loss.backward()
        optimizer.step()
        model.zero_grad(set_to_none=True)
        ctx["telemetry"].report(loss=loss, step=step)
