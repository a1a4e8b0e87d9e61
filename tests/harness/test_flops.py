import pytest

from harness.examiner.train.meter import estimate, tensor_floor
from harness.protocol.claims import Built, TensorSpec


def tensors(*shapes):
    return [TensorSpec(name=str(n), dtype="F32", shape=shape) for n, shape in enumerate(shapes)]


def test_only_an_input_table_that_is_not_the_head_is_free():
    assert tensor_floor(tensors([300, 8], [8, 8]), 300) == 6 * (2400 + 64)
    assert tensor_floor(tensors([320, 8], [8, 8], [320, 8]), 300) == 6 * (2560 + 64)
    assert tensor_floor(tensors([300, 8], [300, 8], [300, 800]), 300) == 6 * (2400 + 240_000)


@pytest.mark.parametrize(
    ("counts", "charged", "estimator", "gap"),
    [
        ([], 1000, "analytic_fallback", False),
        ([1100, 1110, 1190], 1110, "counted", False),
        ([1100, 1110, 3000], 3000, "counted", True),
        ([10, 10, 10], 1000, "counted", True),
    ],
)
def test_the_highest_estimate_is_charged(counts, charged, estimator, gap):
    built = Built(
        kind="built",
        n_params=64,
        tensors=tensors([8, 8]),
        analytic_flops=1000,
        counted_flops=counts,
    )
    found = estimate(built, vocab_size=300, gap_max=0.25)
    assert (found.charged, found.estimator, found.analytic_gap_exceeded) == (
        charged,
        estimator,
        gap,
    )


@pytest.mark.slow
def test_a_declaration_can_raise_the_analytic_estimate_and_never_lower_it():
    from torch import nn

    from harness.runner.flops import analytic

    class Attention(nn.Linear):
        pass

    model = nn.Module()
    model.table, model.head = nn.Embedding(300, 8), nn.Linear(8, 300, bias=False)
    model.layers = nn.ModuleList(Attention(8, 8, bias=False) for _ in range(3))
    plain = 6 * 3 * 64 + 6 * 2400 + 12 * 3 * 8 * 32
    model.prism_loop_factor = model.prism_active_param_fraction = 0.01
    assert analytic(model, 300, 32) == plain
    model.prism_loop_factor = 2
    assert analytic(model, 300, 32) == plain + 6 * 3 * 64


def test_unread_tables_are_free_but_a_head_never_is():
    shapes = tensors([300, 8], [300, 8], [300, 8], [5000, 8], [8, 8])
    assert tensor_floor(shapes, 300, unread=2 * 2400 + 40_000) == 6 * (2400 + 64)
    assert tensor_floor(shapes, 300, unread=1 << 60) == 6 * 2400


@pytest.mark.slow
def test_a_matrix_is_a_table_by_its_use_and_not_by_its_class():
    import torch
    from torch import nn

    from harness.runner.flops import analytic, unread_elements

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.hashed = nn.Embedding(300, 8), nn.Parameter(torch.ones(5000, 8))
            self.multiplied, self.gathered = nn.Embedding(8, 8), nn.Embedding(8, 8)
            self.head = nn.Linear(8, 320, bias=False)

        def forward(self, ids):
            x = self.table(ids) + self.hashed[7 * ids]
            return self.head(x @ self.multiplied.weight @ self.gathered(torch.arange(8)))

    assert unread_elements(Model(), "cpu") == (300 - 4) * 8 + (5000 - 4) * 8
    padded = nn.Sequential(nn.Embedding(300, 8), nn.Embedding(5000, 8), nn.Linear(8, 320, False))
    assert analytic(padded, 300, 32) == 6 * 8 * 320
