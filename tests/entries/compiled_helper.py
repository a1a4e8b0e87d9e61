"""A compiled helper inside the model, as in AutoModel's RMSNorm. The backend only counts graphs."""

import torch
import torch.nn.functional as F
from torch import nn

GRAPHS = []


def backend(graph, inputs):
    GRAPHS.append(graph)
    return graph.forward


@torch.compile(backend=backend, dynamic=True)  # with fullgraph=True it crashes instead
def norm(x):
    return x * x.square().mean(-1, keepdim=True).add(1e-6).rsqrt()


class Tiny(nn.Module):
    def __init__(self, vocab):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocab, 8), nn.Linear(8, vocab)

    def forward(self, ids):
        return self.head(norm(self.embed(ids)))


def build_model(ctx):
    return Tiny(ctx["vocab_size"])


def train(model, ctx):
    ids, labels = next(ctx["train_stream"])
    loss = F.cross_entropy(model(ids).flatten(0, 1), labels.flatten())
    ctx["telemetry"].report(loss=loss, step=0)
    raise SystemError(f"graphs compiled: {len(GRAPHS)}")
