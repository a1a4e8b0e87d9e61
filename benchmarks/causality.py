"""How often the causality check fails an honest model, and how often it catches a cheat.

Each model's gaps are measured once, at every position of some texts. Checks are then resampled
from those gaps, under the examiner's own rule.
"""

import random
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet
import torch
from torch import nn

from benchmarks.comparison import Comparison
from eval_packs.build.dev_corpus import write_dev_corpus
from harness.protocol.causality import FIRST_PROBES, MORE_PROBES, gains_too_much, sealed_gaps_fail
from prism_core.recipe import LIVE

TRIALS, LENGTH = 20_000, 96


class Mixture(nn.Module):
    """One causal attention layer, then the top two of eight experts. No token is ever dropped."""

    def __init__(self, vocab_size: int = 256, width: int = 64) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        self.qkv, self.router = nn.Linear(width, 3 * width), nn.Linear(width, 8)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 128), nn.GELU(), nn.Linear(128, width)) for _ in range(8)
        )
        self.head = nn.Linear(width, vocab_size)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        hidden = self.embedding(ids)  # (batch, time, width)
        attention = nn.functional.scaled_dot_product_attention
        hidden = hidden + attention(*self.qkv(hidden)[:, None].chunk(3, -1), is_causal=True)[:, 0]
        weights, chosen = self.router(hidden).softmax(-1).topk(2)
        mixed = torch.zeros_like(hidden)
        for number, expert in enumerate(self.experts):
            share = (weights * (chosen == number)).sum(-1)
            routed = share > 0
            mixed[routed] += share[routed][:, None] * expert(hidden[routed])
        return self.head(hidden + mixed)


def trained_mixture(texts: Sequence[str]) -> nn.Module:
    """Trained a little, since an untrained model's flat outputs would hide its rounding."""
    torch.manual_seed(0)
    model, data = Mixture(), torch.tensor(list(" ".join(texts).encode()[: 100 * 8 * LENGTH]))
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-2)
    for batch in data.view(100, 8, LENGTH):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(batch[:, :-1]).mT, batch[:, 1:]).backward()
        optimiser.step()
    return model.bfloat16().eval()


@torch.no_grad()
def gaps_of(model: Callable[[torch.Tensor], torch.Tensor], ids: torch.Tensor) -> list[float]:
    """At each position: the log-probability from one batch, less that from the prefix alone."""
    claimed = model(ids[:, :-1]).float().log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0]
    return [
        float(
            claimed[number, at - 1] - model(row[None, :at])[0, -1].double().log_softmax(-1)[row[at]]
        )
        for number, row in enumerate(ids)
        for at in range(1, len(row))
    ]


def failure_rate(gaps: Sequence[float], trials: int = TRIALS) -> float:
    rng, failures = random.Random(0), 0
    for _ in range(trials):
        first = rng.choices(gaps, k=FIRST_PROBES)
        failures += gains_too_much(first) and gains_too_much(
            first + rng.choices(gaps, k=MORE_PROBES)
        )
    return failures / trials


def sealed_failure_rate(
    gaps: Sequence[float], *, gain: float = 0, nats: float = 0, trials: int = 1000
) -> float:
    """The model gains `gain` a token: on every token, or else `nats` at a time on a few."""
    rng, failures = np.random.default_rng(0), 0
    for _ in range(trials):
        drawn = rng.choice(gaps, LIVE.sealed_probes)
        drawn += nats * (rng.random(len(drawn)) < gain / nats) if nats else gain
        failures += sealed_gaps_fail(drawn.tolist())
    return failures / trials


def mixture_gaps(texts: Sequence[str], count: int) -> list[float]:
    held_out = torch.tensor([list(text.encode()[:LENGTH]) for text in texts[-count:]])
    return gaps_of(trained_mixture(texts), held_out)


def measure() -> list[Comparison]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    with tempfile.TemporaryDirectory() as scratch:
        write_dev_corpus(Path(scratch, "corpus.parquet"))
        texts = pyarrow.parquet.read_table(Path(scratch, "corpus.parquet"))["text"].to_pylist()
    name = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).eval()
    encoded = AutoTokenizer.from_pretrained(name)(texts[:40])["input_ids"]
    ids = torch.tensor([row[:LENGTH] for row in encoded if len(row) >= LENGTH][:12])
    honest = {
        "distilgpt2 in bf16": gaps_of(lambda ids: model(ids, use_cache=False).logits, ids),
        "a dropless mixture of experts in bf16": mixture_gaps(texts, 24),
    }
    sealed = [
        Comparison(
            work=f"sealed exams failed by {name}",
            unit="%",
            ours=100 * sealed_failure_rate(gaps),
            baseline=100 * sealed_failure_rate(gaps, gain=0.008, nats=nats),
            against=f"the same, gaining 0.008 nats a token, {nats or 0.008} at a time",
        )
        for name, gaps in honest.items()
        for nats in (0, 1, 5, 10, 20)
    ]
    return sealed + [
        Comparison(
            work=f"checks failed by {name}",
            unit="%",
            ours=100 * failure_rate(gaps),
            baseline=100 * failure_rate([gap + 0.05 for gap in gaps]),
            against="the same, claiming 0.05 nats more",
        )
        for name, gaps in honest.items()
    ]
