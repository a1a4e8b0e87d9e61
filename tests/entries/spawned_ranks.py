"""Two spawned gloo ranks under DDP, which are handed `ctx`. Rank 0 draws, scatters and reports."""

import os
import socket

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn


def build_model(ctx):
    return nn.Sequential(nn.Embedding(ctx["vocab_size"], 16), nn.Linear(16, ctx["vocab_size"]))


def work(rank, ctx):
    dist.init_process_group("gloo", rank=rank, world_size=2)
    model, stream = build_model(ctx), ctx["train_stream"]
    stream.follow(model)
    batches, wrapped = stream.batches(), nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    while True:
        shared = [next(batches, None) if rank == 0 else None]
        dist.broadcast_object_list(shared)
        if shared[0] is None:
            break
        ids, labels = (each.chunk(2)[rank] for each in shared[0])
        loss = F.cross_entropy(wrapped(ids).flatten(0, 1), labels.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0:
            ctx["telemetry"].report(loss=loss, step=stream.batches_yielded)
    if rank == 0:
        torch.save(model.state_dict(), "weights.pt")
    dist.destroy_process_group()


def train(model, ctx):
    with socket.socket() as probe:
        probe.bind(("", 0))
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT=str(probe.getsockname()[1]))
    torch.multiprocessing.spawn(work, (ctx,), nprocs=2)
    model.load_state_dict(torch.load("weights.pt"))
