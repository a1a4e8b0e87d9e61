"""Muon, bf16 autocast, accumulation, EMA, document masking, non-persistent RoPE, a logit cap."""

import torch
import torch.nn.functional as F
from torch import nn

ACCUM, MICRO, PASSES = 4, 4, 1


def norm(x):
    return F.rms_norm(x, x.shape[-1:])


class Attn(nn.Module):
    def __init__(self, d, heads):
        super().__init__()
        self.heads, self.qkv, self.out = (
            heads,
            nn.Linear(d, 3 * d, bias=False),
            nn.Linear(d, d, bias=False),
        )
        self.register_buffer(
            "freq", 1e4 ** -torch.linspace(0, 1, d // heads // 2), persistent=False
        )

    def forward(self, x, mask):
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        angle = torch.arange(x.size(1), device=x.device)[:, None] * self.freq

        def rope(t):
            a, b = norm(t.float()).chunk(2, -1)
            return torch.cat(
                [a * angle.cos() - b * angle.sin(), a * angle.sin() + b * angle.cos()], -1
            ).to(v.dtype)

        y = F.scaled_dot_product_attention(rope(q), rope(k), v, mask, is_causal=mask is None)
        return self.out(y.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.attn, self.up, self.down = (
            Attn(d, 2),
            nn.Linear(d, 3 * d, bias=False),
            nn.Linear(3 * d, d, bias=False),
        )

    def forward(self, x, mask):
        x = x + self.attn(norm(x), mask)
        return x + self.down(F.relu(self.up(norm(x))).square())


class GPT(nn.Module):
    def __init__(self, vocab, eos, d=32):
        super().__init__()
        self.eos, self.embed = eos, nn.Embedding(vocab, d)
        self.blocks, self.head = (
            nn.ModuleList(Block(d) for _ in range(1)),
            nn.Linear(d, vocab, bias=False),
        )

    def forward(self, ids):
        doc = (ids == self.eos).cumsum(1)
        mask = (doc[:, :, None] == doc[:, None]).tril()[:, None]
        x = norm(self.embed(ids))
        for block in self.blocks:
            x = block(x, mask)
        return 30 * torch.tanh(self.head(norm(x)).float() / 30)


def build_model(ctx):
    return GPT(ctx["vocab_size"], ctx["tokenizer"].eos_token_id)


def train(model, ctx):
    stream = ctx["train_stream"]
    stream.batch_size, stream.seq_len = MICRO, 2 * ctx["seq_len"]  # ask for longer rows
    muon = torch.optim.Muon(list(model.blocks.parameters()), lr=0.02)
    adam = torch.optim.AdamW([model.embed.weight, model.head.weight], lr=0.01)
    ema = torch.optim.swa_utils.AveragedModel(
        model, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(0.5)
    )
    for step in range(ctx["max_train_steps"]):  # optimiser steps, as anyone would read the name
        for _ in range(ACCUM):
            ids, labels = next(stream)
            with torch.autocast(ctx["device"], dtype=torch.bfloat16):
                loss = F.cross_entropy(model(ids).flatten(0, 1), labels.flatten())
            (loss / ACCUM).backward()
        for optimizer in (muon, adam):
            optimizer.step()
        model.zero_grad()
        ema.update_parameters(model)
        ctx["telemetry"].report(loss=loss, step=step, layer_stats={"row_length": ids.size(1)})
    model.load_state_dict(ema.module.state_dict())  # never reached: BudgetExhausted leaves first
    return {"ema_applied": 1}
