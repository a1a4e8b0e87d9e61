import itertools
import random
import tempfile

import pytest

from harness.examiner.train.meter import Documents, Meter
from tests.harness.conftest import plan

TEXTS = ["alpha ", "beta é ", "gamma ", "delta ", "epsilon "]


def meter_of(tokenizer, **changes):
    return Meter(itertools.cycle(TEXTS), tokenizer, plan(seq_len=4, **changes))


def test_each_epoch_is_shuffled_as_the_contract_says():
    expected = []
    for epoch in range(3):
        order = list(range(len(TEXTS)))
        random.Random(7 + epoch).shuffle(order)
        expected += [TEXTS[index] for index in order]
    with tempfile.TemporaryFile() as spool:
        assert list(itertools.islice(Documents(TEXTS, spool).shuffled(7), 15)) == expected


def test_batches_take_fresh_tokens_row_by_row(tokenizer):
    meter = meter_of(tokenizer)
    served = [*meter.serve(2).flatten(), *meter.serve(3).flatten()]
    assert served == tokenizer.encode("".join(TEXTS))[:25]
    budget = meter.budget()
    assert (budget.steps, budget.tokens_seen, budget.bytes_seen) == (2, 20, 20)


@pytest.mark.parametrize(
    ("changes", "cap", "steps"),
    [
        ({"max_train_steps": 3}, "steps", 3),
        ({"train_flops_cap": 2.5 * 8 * 100}, "flops", 2),
        ({"train_hours_cap": 1e-15}, "wall", 0),
        ({"max_train_steps": 2, "train_flops_cap": 2 * 8 * 100}, "steps", 2),
    ],
)
def test_the_first_cap_to_bind_ends_the_serving(tokenizer, changes, cap, steps):
    meter = meter_of(tokenizer, **changes)
    meter.flops_per_token = 100
    while not (exhausted := meter.check(2)):
        meter.serve(2)
    assert (exhausted.cap, meter.budget().binding_cap, meter.budget().steps) == (cap, cap, steps)


def test_longer_rows_pay_for_their_attention_and_shorter_ones_pay_no_less(tokenizer):
    meter = meter_of(tokenizer, train_flops_cap=2000)
    meter.flops_per_token, meter.attention_flops = 100, 10
    for meter.seq_len in (2, 8):
        assert meter.serve(1).shape == (1, meter.seq_len + 1)
    budget = meter.budget()
    assert (budget.tokens_seen, budget.flops_attested) == (10, 2 * 100 + 8 * 140)
    assert budget.flops_per_token == 132 and meter.check(1).cap == "flops"


def test_the_tokens_keep_their_order_whatever_the_sizes_of_the_batches(tokenizer):
    rng = random.Random(0)
    texts = [f"{number} " * rng.choice([0, 1, 40, 900]) for number in range(300)]
    meter = Meter(itertools.cycle(texts), tokenizer, plan(seq_len=16))
    served = [token for _ in range(60) for token in meter.serve(rng.choice([1, 3, 200])).flat]
    assert served == tokenizer.encode("".join(texts))[: len(served)]
