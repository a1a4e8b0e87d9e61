"""FlexAttention compiled whole, rows that grow as training goes on, and a compiled optimiser."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

flex = torch.compile(flex_attention, fullgraph=True, dynamic=False)


class Flexible(nn.Module):
    def __init__(self, vocab, width=16):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocab, width), nn.Linear(width, vocab)
        self.qkv = nn.Linear(width, 3 * width)

    def forward(self, ids):
        x, length = self.embed(ids), ids.size(1)
        q, k, v = self.qkv(x)[:, None].chunk(3, -1)
        if torch.is_grad_enabled():  # on a CPU, FlexAttention has no backward pass
            return self.head(x + F.scaled_dot_product_attention(q, k, v, is_causal=True)[:, 0])
        mask = create_block_mask(lambda b, h, i, j: i >= j, 1, 1, length, length, ids.device)
        return self.head(x + flex(q, k, v, block_mask=mask)[:, 0])


def build_model(ctx):
    return Flexible(ctx["vocab_size"])


def train(model, ctx):
    stream = ctx["train_stream"]
    optimizer = torch.optim.AdamW(model.parameters(), lr=torch.tensor(0.02))
    take_step = torch.compile(optimizer.step, backend="eager")
    stream.seq_len = ctx["seq_len"] // 2
    for step, (ids, labels) in enumerate(stream.batches()):
        loss = F.cross_entropy(model(ids).flatten(0, 1), labels.flatten())
        loss.backward()
        take_step()
        optimizer.zero_grad()
        ctx["telemetry"].report(loss=loss, step=step)
        stream.seq_len = min(2 * ctx["seq_len"], 2 * stream.seq_len)
    return {"last_length": ids.size(1), "last_loss": loss.detach()}
