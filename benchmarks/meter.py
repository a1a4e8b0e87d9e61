"""Tokens a second from the meter with gpt2's tokenizer, against one thread of the same library."""

import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import tokenizers

from benchmarks.comparison import Comparison
from harness import corpus
from harness.examiner.tokenizer import Tokenizer
from harness.examiner.train.meter import Meter
from harness.protocol.order import TrainingBudget
from prism_core.recipe import LIVE
from prism_resources.tokenizers import gpt2_tokenizer
from tests.conftest import SHARED

ROWS, STEPS = 64, 50
GPU_TOKENS_PER_S = 250_000
"""Twice what a B200 is expected to take in bf16, to allow for FP8."""


def measure() -> list[Comparison]:
    with tempfile.TemporaryDirectory() as scratch:
        data = gpt2_tokenizer(Path(scratch)).read_bytes()
    texts = list(corpus.usable_rows(SHARED / "data/corpus/train.parquet"))
    count = STEPS * ROWS * (LIVE.seq_len + 1)

    plain, expected, started = tokenizers.Tokenizer.from_buffer(data), [], time.perf_counter()
    documents = itertools.cycle(texts)
    while len(expected) < count:
        expected += [*plain.encode(next(documents)).ids, plain.token_to_id("<|endoftext|>")]
    plain_s = time.perf_counter() - started

    meter, started = _meter(data, texts), time.perf_counter()
    served = np.concatenate([meter.serve(ROWS).flatten() for _ in range(STEPS)])
    ours_s = time.perf_counter() - started
    assert served.tolist() == expected[:count]

    step_s = ROWS * LIVE.seq_len / GPU_TOKENS_PER_S
    return [
        Comparison(
            work="serve gpt2 tokens, on every core",
            unit="k tokens/s",
            ours=count / ours_s / 1e3,
            baseline=count / plain_s / 1e3,
            against="one document after another",
        ),
        Comparison(
            work="the longest wait for a batch, after the first",
            unit="ms",
            ours=1e3 * max(_waits(_meter(data, texts), step_s)[1:]),
            baseline=1e3 * step_s,
            against=f"a step at {GPU_TOKENS_PER_S:,} tokens a second",
        ),
    ]


def _meter(data: bytes, texts: list[str]) -> Meter:
    plan = TrainingBudget(**LIVE.model_dump(include=set(TrainingBudget.model_fields)))
    return Meter(itertools.cycle(texts), Tokenizer(data, source="default", eos_token_id=None), plan)


def _waits(meter: Meter, step_s: float) -> list[float]:
    """Serves as the examiner does, to a jail that asks again `step_s` after each batch."""
    waits, asked = [], time.perf_counter()
    for _ in range(STEPS):
        meter.serve(ROWS)
        waits.append((sent := time.perf_counter()) - asked)
        meter.prefetch(ROWS)
        asked = sent + step_s
        time.sleep(max(0, asked - time.perf_counter()))
    return waits
