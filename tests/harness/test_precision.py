"""A model is examined in an arithmetic that it takes, and held to that one's tolerances."""

import pytest
import torch
from torch import nn

from harness.protocol.causality import Causality
from harness.runner import precision
from harness.runner.weights import Weights
from prism_services.runs.results import Harvest
from tests.support import pipeline
from tests.support.toys import toy

pytestmark = pytest.mark.slow


class Picky(nn.Module):
    """Has a kernel that takes only some types, before or after its first matrix product."""

    def __init__(self, takes, *, at_once=False):
        super().__init__()
        self.takes, self.at_once = takes, at_once
        self.table, self.mix = nn.Embedding(300, 256), nn.Linear(256, 300)

    def forward(self, ids):
        embedded = self.table(ids)
        mixed = self.mix(embedded)
        if (embedded if self.at_once else mixed).dtype not in self.takes:
            raise RuntimeError("this kernel does not take that type")
        return mixed


F32, BF16, F16 = torch.float32, torch.bfloat16, torch.float16


@pytest.mark.parametrize(
    ("model", "logits", "weights"),
    [
        (Picky([F32, BF16]), F32, F32),
        (Picky([BF16, F16]), BF16, F32),
        (Picky([F16]), F16, F32),
        (Picky([BF16], at_once=True), BF16, BF16),
    ],
)
def test_a_cpu_uses_float32_unless_the_kernels_take_only_16_bits(model, logits, weights):
    arithmetic, rounds = precision.choose(model, "bf16")
    with arithmetic.active():
        assert model(torch.tensor([[1]])).dtype == logits
    assert (rounds, model.mix.weight.dtype) == (logits != F32, weights)


@pytest.mark.parametrize(("takes", "expected"), [([F32, BF16], BF16), ([F32], F32)])
def test_the_recipes_precision_is_tried_first(monkeypatch, takes, expected):
    monkeypatch.setattr(precision, "wanted_here", lambda on_gpu: on_gpu)
    arithmetic, rounds = precision.choose(model := Picky(takes), "bf16")
    with arithmetic.active():
        assert (model(torch.tensor([[1]])).dtype, rounds) == (expected, expected == BF16)


def test_a_model_that_takes_nothing_keeps_its_weights():
    before = (model := Picky([])).mix.weight.clone()
    assert precision.choose(model, "fp32") == (precision.Arithmetic(), False)
    assert torch.equal(model.mix.weight, before)


@pytest.mark.parametrize(
    "gaps", [{"loss_gaps": [0.015]}, {"choice_gaps": [-0.2]}, {"sealed_gaps": [0.002] * 16_384}]
)
def test_a_gap_that_16_bits_explain_fails_in_float32_and_not_in_an_earlier_record(gaps):
    record = {"loss_gaps": [], "choice_gaps": [], **gaps}
    findings = [Causality(**record, precision=each).finding() for each in ("fp32", "bf16", None)]
    assert [bool(each) for each in findings] == [True, False, False]


def test_a_halved_snapshot_rounds_only_large_matrices_that_are_trained():
    class Link:
        def tell(self, kind, payload=b"", **fields):
            told.append(fields or len(payload))

    told, model = [], Picky([])
    model.register_buffer("angles", torch.ones(300, 300))
    Weights(model).send(Link(), halved=True)
    types = {each["name"]: each["dtype"] for each in told[0]["tensors"]}
    assert types == {
        "angles": "F32",
        "mix.bias": "F32",
        "table.weight": "BF16",
        "mix.weight": "BF16",
    }
    assert sum(told[1:]) == 4 * (300 * 300 + 300) + 2 * 2 * 300 * 256


def test_a_model_whose_kernel_takes_only_16_bits_is_examined_in_full(make_platform):
    picky = """
    class Picky(Bigram):
        def forward(self, ids):
            logits = super().forward(ids)
            assert self.training or logits.dtype == torch.bfloat16, "only 16 bits are supported"
            return logits

    def build_model(ctx):
        return Picky(ctx["vocab_size"])
    """
    platform = make_platform()
    row = pipeline.run(platform, toy(picky))
    run = pipeline.latest_run(platform, row.id)
    harvest = Harvest.read(platform.home.run_files(run).evidence)
    assert row.outcome.value > 0 and harvest.responses.causality.precision == "bf16"
    assert {entry.id for entry in harvest.key.entries} <= harvest.responses.answers.keys()
