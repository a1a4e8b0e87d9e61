from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.slow


def one_hot(ids):
    """Logits that name the input at each position."""
    import torch

    return torch.nn.functional.one_hot(ids, 16).float()


@pytest.mark.parametrize(
    "model",
    [
        one_hot,
        lambda ids: SimpleNamespace(logits=one_hot(ids)),
        lambda ids: (one_hot(ids), None),
        lambda ids: one_hot(ids[:, -3:]),
    ],
    ids=["tensor", "logits attribute", "tuple", "self-truncating"],
)
def test_every_scored_token_gets_the_logits_of_the_position_before_it(model):
    import torch

    from harness.runner.forward import Scorer

    ids = torch.tensor([[1, 2, 3, 4, 5, 6, 7, 8], [9, 10, 11, 12, 0, 0, 0, 0]])
    found = Scorer(model).logits(ids, [(1, 8), (2, 4)])
    assert [row.argmax(-1).tolist() for row in found] == [[1, 2, 3, 4, 5, 6, 7], [10, 11]]


def test_an_output_of_another_shape_is_named():
    import torch

    from harness.runner.forward import Scorer

    with pytest.raises(TypeError, match=r"not \[B, T, V\] logits"):
        Scorer(lambda ids: ids).logits(torch.ones(1, 4, dtype=torch.long), [(1, 4)])


@pytest.mark.parametrize(
    ("head", "positions"),
    [("module", 3), ("functional", 3), ("matmul", 3), ("mixes over time", 14), ("einsum", 14)],
)
def test_the_head_runs_only_at_scored_positions_where_that_changes_nothing(head, positions):
    import torch
    from torch.nn.functional import linear

    from harness.runner.forward import Scorer

    torch.manual_seed(0)
    table, layer = torch.nn.Embedding(32, 8), torch.nn.Linear(8, 32)
    project = {
        "module": lambda hidden: 3 * layer(hidden).tanh(),
        "functional": lambda hidden: linear(hidden, table.weight),
        "matmul": lambda hidden: hidden @ table.weight.T,
        "mixes over time": lambda hidden: layer(hidden).cumsum(1),
        "einsum": lambda hidden: torch.einsum("btd,vd->btv", hidden, table.weight),
    }[head]
    scorer = Scorer(lambda ids: project(table(ids)))
    scorer.look_for_head("cpu")
    ids = torch.arange(16).view(2, 8)
    found, plain = scorer.logits(ids, [(6, 8), (3, 4)]), project(table(ids))
    assert torch.allclose(torch.cat(found), torch.cat([plain[0, 5:7], plain[1, 2:3]]), atol=1e-5)
    assert scorer.head_positions == positions
