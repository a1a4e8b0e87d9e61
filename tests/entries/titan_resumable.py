"""A stateful loader with two workers, and a distributed checkpoint that is saved and read back."""

import torch
import torch.distributed.checkpoint as dcp
import torch.nn.functional as F
from torch import nn
from torchdata.stateful_dataloader import StatefulDataLoader


def build_model(ctx):
    return nn.Sequential(nn.Embedding(ctx["vocab_size"], 16), nn.Linear(16, ctx["vocab_size"]))


def train(model, ctx):
    loader = StatefulDataLoader(ctx["train_stream"], batch_size=None, num_workers=2)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    for step, (ids, labels) in enumerate(loader):  # the workers' BudgetExhausted ends it
        loss = F.cross_entropy(model(ids).flatten(0, 1), labels.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        ctx["telemetry"].report(loss=loss, step=step)
        if step == 0:
            dcp.save(model.state_dict(), checkpoint_id="outputs/step-0")
            dcp.load(model.state_dict(), checkpoint_id="outputs/step-0")
