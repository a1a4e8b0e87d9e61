"""As torchtitan does it: built on `meta`, then checkpointed, compiled and sharded by layer."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


@dataclass
class ModelArgs:
    vocab_size: int
    dim: int = 16
    n_layers: int = 2


class Layer(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.norm, self.up, self.down = nn.RMSNorm(dim), nn.Linear(dim, dim), nn.Linear(dim, dim)

    def forward(self, x):
        return x + self.down(F.silu(self.up(self.norm(x))))


class Decoder(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.tok_embeddings = nn.Embedding(args.vocab_size, args.dim)
        self.layers = nn.ModuleDict({str(n): Layer(args.dim) for n in range(args.n_layers)})
        self.output = nn.Linear(args.dim, args.vocab_size, bias=False)

    def forward(self, tokens):
        hidden = self.tok_embeddings(tokens)
        for layer in self.layers.values():
            hidden = layer(hidden)
        return self.output(hidden)


def build_model(ctx):
    with torch.device("meta"):
        model = Decoder(ModelArgs(ctx["vocab_size"]))
    model.to_empty(device=ctx["device"])
    return model.apply(lambda module: getattr(module, "reset_parameters", lambda: None)())


def train(model, ctx):
    dist.init_process_group("gloo", "tcp://localhost:0", rank=0, world_size=1)
    mesh = init_device_mesh(ctx["device"], (1,))
    for name, layer in model.layers.named_children():
        wrapped = torch.compile(checkpoint_wrapper(layer), backend="aot_eager", fullgraph=True)
        model.layers.register_module(name, fully_shard(wrapped, mesh=mesh))
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    for step, (ids, labels) in enumerate(ctx["train_stream"].batches()):
        loss = F.cross_entropy(model(ids).flatten(0, 1), labels.flatten())
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0).full_tensor()
        optimizer.step()
        optimizer.zero_grad()
        ctx["telemetry"].report(loss=loss, step=step, grad_norm=norm)
    dist.destroy_process_group()
