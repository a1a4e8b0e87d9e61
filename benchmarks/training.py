"""Training steps a second under the real examiner, and in a bare process fed from memory.

A machine's speed drifts by more than the jail costs, so the two take turns: one is stopped, with
all that it started, while the other has a short burst. Each has one torch thread.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil

from benchmarks.comparison import Comparison
from harness.jail.log import PREFIX
from harness.protocol.layout import RunFolder
from harness.protocol.order import Order
from harness.protocol.report import Status, TrainingReport
from prism_core.intake import DEV_PIN_ID, Bundle, new_files_patch
from prism_core.rounds import throwaway_round
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services.runs.orders import make_order, staged_inputs, training_subject

BURST_S, WARM_STEPS = 0.3, 5
STEPS, ROWS, SEQ_LEN = 150, 4, 128
ENTRY = """
import time

import torch
from torch import nn

WIDTH = 192


class Transformer(nn.Module):
    def __init__(self, vocab_size, seq_len):
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocab_size, WIDTH), nn.Embedding(seq_len, WIDTH)
        nn.init.normal_(self.tokens.weight, std=0.02)
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True)
        self.body = nn.TransformerEncoder(layer, 4)

    def forward(self, ids):
        hidden = self.tokens(ids) + self.places.weight[: ids.shape[1]]
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        return self.body(hidden, mask, is_causal=True) @ self.tokens.weight.T


def build_model(ctx):
    return Transformer(ctx["vocab_size"], ctx["seq_len"])


def train(model, ctx):
    optimiser, ends = torch.optim.AdamW(model.parameters(), lr=3e-4), []
    for step, (ids, labels) in zip(range(ctx["max_train_steps"]), ctx["train_stream"]):
        loss = nn.functional.cross_entropy(model(ids).flatten(0, 1), labels.flatten())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        ctx["telemetry"].report(loss=loss, step=step)
        ends.append(time.monotonic())
    print(ends, flush=True)
"""
BARE = f"""{ENTRY}
import sys, types, tokenizers

torch.set_num_threads(1)
vocab_size = tokenizers.Tokenizer.from_file(sys.argv[1]).get_vocab_size()
batches = torch.randint(vocab_size, ({STEPS}, {ROWS}, {SEQ_LEN + 1}))
ctx = dict(vocab_size=vocab_size, seq_len={SEQ_LEN}, max_train_steps={STEPS})
ctx["train_stream"] = [(ids[:, :-1].contiguous(), ids[:, 1:].contiguous()) for ids in batches]
ctx["telemetry"] = types.SimpleNamespace(report=lambda loss, step: step or print(flush=True))
train(build_model(ctx), ctx)
"""
Burst = tuple[float, float]


def measure() -> list[Comparison]:
    patch = new_files_patch({"entry.py": ENTRY})
    bundle = Bundle(pin_id=DEV_PIN_ID, patch=patch, prism_toml='entry = "entry.py"')
    with tempfile.TemporaryDirectory() as home:
        platform = Platform(Settings(home=Path(home), jail_threads=1))
        with staged_inputs(platform, _order(platform, bundle), bundle) as folder:
            platform.compute.own.provide("bench", folder.root)
        folder = RunFolder(platform.home.root / "pods" / "bench")
        ours, bare = _race(folder)
        report = TrainingReport.read(folder.training)
    traced = "traced" if report.execution.traces else "NOT traced"
    return [
        Comparison(
            work=f"train {report.n_params / 1e6:.1f}M parameters: jailed, {traced}, metered",
            unit="steps/s",
            ours=ours,
            baseline=bare,
            against="the same loop in a bare process",
        )
    ]


def _order(platform: Platform, bundle: Bundle) -> Order:
    subject = training_subject(platform, bundle)
    sizes = {"max_train_steps": STEPS, "batch_size": ROWS, "seq_len": SEQ_LEN}
    plan = subject.plan.model_copy(update={**sizes, "train_hours_cap": 1, "train_flops_cap": 1e15})
    # Snapshots for the learning curve are taken off the miner's clock.
    subject = subject.model_copy(update={"plan": plan, "snapshots": False, "preflight": False})
    return make_order(platform, subject, throwaway_round(), bundle.submission_id)


def _race(folder: RunFolder) -> tuple[float, float]:
    with _python("-c", BARE, str(folder.default_tokenizer)) as bare:
        assert bare.stdout is not None
        bare.stdout.readline()  # its first step is done
        psutil.Process(bare.pid).suspend()
        with _python("-m", "harness.examiner", "train", str(folder.root)) as examiner:
            status = folder.status("train")
            while examiner.poll() is None:
                if status.exists() and Status.read(status).detail.startswith("training"):
                    break
                time.sleep(0.05)
            bursts = _take_turns([examiner, bare]) if examiner.poll() is None else []
            if examiner.wait():
                raise RuntimeError(f"the examiner failed: {Status.read(status).failure}")
        logs = folder.log("train").read_text(), bare.stdout.read()
    ends = [json.loads(log.splitlines()[-1].removeprefix(PREFIX)) for log in logs]
    # Only the steps that were taken while both were warm and in their loops.
    first = max(bursts[0][0][0], *(each[WARM_STEPS] for each in ends))
    last = min(each[-1] for each in ends)
    ours, baseline = (
        _rate([end for end in each if first <= end <= last], turns)
        for each, turns in zip(ends, bursts, strict=True)
    )
    return ours, baseline


@contextlib.contextmanager
def _python(*arguments: str) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()  # a jail dies with its examiner


def _take_turns(children: Sequence[subprocess.Popen[str]]) -> list[list[Burst]]:
    """Until all have ended. Returns when each one was let run."""
    roots = [psutil.Process(child.pid) for child in children]
    families = [[root, *root.children(recursive=True)] for root in roots]
    bursts: list[list[Burst]] = [[] for _ in children]
    for family in families:
        _signal(family, run=False)
    while any(child.poll() is None for child in children):
        for family, turns in zip(families, bursts, strict=True):
            _signal(family, run=True)
            started = time.monotonic()
            time.sleep(BURST_S)
            _signal(family[::-1], run=False)
            turns.append((started, time.monotonic()))
    return bursts


def _signal(family: Sequence[psutil.Process], *, run: bool) -> None:
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume() if run else process.suspend()


def _rate(ends: Sequence[float], bursts: Sequence[Burst]) -> float:
    """Steps a second of the time that was given, between the first step's end and the last's."""
    given_s = np.diff(np.clip(bursts, ends[0], ends[-1])).sum()
    return (len(ends) - 1) / float(given_s)
