"""A script beside its modules, with logging, a spawned loader, a manager and a pool of threads."""

import logging
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from layers import make_model  # a sibling, imported as under `python train.py`

from .layers import WIDTH

logging.basicConfig(filename="train.log", level=logging.INFO)


def build_model(ctx):
    ctx["telemetry"].report(loss=0.0, step=0)
    return make_model(ctx["vocab_size"], WIDTH)


def train(model, ctx):
    loader = torch.utils.data.DataLoader(
        ctx["train_stream"], batch_size=None, num_workers=1, multiprocessing_context="spawn"
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    with multiprocessing.Manager() as manager, ThreadPoolExecutor(1) as reporter:
        losses = manager.list()
        for step, (ids, labels) in enumerate(loader):
            loss = F.cross_entropy(model(ids).flatten(0, 1), labels.flatten())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
            logging.info("step %d", step)
            reporter.submit(ctx["telemetry"].report, loss=losses[-1], step=step)


if __name__ == "__main__":
    raise SystemExit("the harness imports an entry, and never runs it as a script")
