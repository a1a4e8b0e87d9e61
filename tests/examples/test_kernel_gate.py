import runpy
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from prism_core.attribution import GATE, KERNEL_NAMES, KERNELS_INIT
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

gate = SimpleNamespace(**runpy.run_path(ROOT / "examples/attribution" / GATE / "gate.py"))
reference = SimpleNamespace(**runpy.run_path(ROOT / "examples/common" / KERNELS_INIT))


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def check(**kernels):
    swapped = SimpleNamespace(**vars(reference) | kernels)
    gate.check_kernels(swapped, reference, seq_len=32, device="cpu")


def banded(q, k, v, window):
    distance = torch.arange(q.size(2))[:, None] - torch.arange(q.size(2))
    scores = q @ k.mT / q.size(3) ** 0.5
    return scores.masked_fill((distance < 0) | (distance >= window), -torch.inf).softmax(-1) @ v


def windowless(q, k, v, window):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def test_other_code_for_the_same_function_passes_and_leaves_the_seed_alone():
    before = torch.get_rng_state()
    check(sliding_window_attention=banded, swiglu=lambda g, up: up.mul_(g * g.sigmoid()))
    assert torch.equal(torch.get_rng_state(), before)


def test_a_kernel_that_is_right_only_at_the_training_shape_fails():
    q, k, v = torch.randn(3, 2, 2, 32, 16)
    expected = reference.sliding_window_attention(q, k, v, 32)
    torch.testing.assert_close(windowless(q, k, v, 32), expected)
    with pytest.raises(gate.KernelMismatch, match=r"`sliding_window_attention` on shape .* off by"):
        check(sliding_window_attention=windowless)


@pytest.mark.parametrize(
    ("swiglu", "message"),
    [
        (lambda g, up: F.gelu(g) * up, "its output is off"),
        (lambda g, up: F.silu(g) * up.detach(), "gradient for argument 2 is off"),
        (lambda g, up: g * up * torch.nan, "off by nan"),
        (lambda g, up: (F.silu(g) * up)[0], "its output has shape"),
        (lambda g, up: (F.silu(g) * up).detach(), "failed: RuntimeError"),
    ],
)
def test_a_wrong_kernel_is_named_with_what_is_wrong(swiglu, message):
    with pytest.raises(gate.KernelMismatch, match=f"kernel `swiglu` .*{message}"):
        check(swiglu=swiglu)


def test_every_kernel_is_tried_on_shapes_that_differ_from_run_to_run():
    runs = [[], []]
    for shapes in runs:

        def swiglu(g, up, shapes=shapes):
            shapes.append(g.shape)
            return F.silu(g) * up

        check(swiglu=swiglu)
    assert runs[0] != runs[1]
    assert {name for name, *_ in gate.trials(gate.random.Random(0), 32)} == set(KERNEL_NAMES)
