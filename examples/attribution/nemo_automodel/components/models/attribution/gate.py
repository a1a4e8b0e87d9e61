"""Swapped kernels must give the reference's outputs and gradients, on shapes drawn just now.

This runs in the kernels' own process. It catches mistakes and kernels fitted to one shape, not
code that is written to fool it.
"""

import random
from collections.abc import Callable, Iterator
from types import ModuleType

import torch
from torch import Tensor

TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 5e-2}
"""The largest error of any element, as a share of the largest expected magnitude (at least 1)."""
HEAD_DIMS = (16, 32, 64, 128)

Trial = tuple[str, list[tuple[int, ...]], tuple[int, ...]]
"""A kernel's name, the shapes of its tensors, and its other arguments."""


class KernelMismatch(Exception):
    pass


def check_kernels(swapped: ModuleType, reference: ModuleType, *, seq_len: int, device: str) -> None:
    """In the precision of training. It draws nothing from the generators that the run seeded."""
    draw = random.SystemRandom()
    generator = torch.Generator().manual_seed(draw.getrandbits(63))
    dtype = torch.bfloat16 if torch.device(device).type == "cuda" else torch.float32
    for name, shapes, rest in trials(draw, seq_len):
        call = f"kernel `{name}` on shape {shapes[0]}" + (f" with window {rest[0]}" if rest else "")
        *inputs, upstream = (
            torch.randn(shape, generator=generator).to(device, dtype)
            for shape in (*shapes, shapes[-1])
        )
        exact = [x.float() for x in inputs]
        expected = _results(getattr(reference, name), exact, rest, upstream)
        try:
            found = _results(getattr(swapped, name), inputs, rest, upstream)
        except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise KernelMismatch(f"{call} failed: {error!r}") from error
        for number, (ours, theirs) in enumerate(zip(expected, found, strict=True)):
            off = ((theirs - ours).abs().max() / ours.abs().max().clamp(min=1)).item()
            if not off <= TOLERANCE[dtype]:  # so that NaN fails
                what = f"gradient for argument {number}" if number else "output"
                raise KernelMismatch(
                    f"{call} does not match the reference: its {what} is off by {off:.2g}, "
                    f"and {TOLERANCE[dtype]:g} is allowed"
                )


def trials(draw: random.Random, seq_len: int) -> Iterator[Trial]:
    """One token, then less than a window, then more, for the run's window and for two others."""
    for window in (seq_len, draw.randint(3, 40), draw.randint(41, 200)):
        for time in (1, draw.randint(1, max(1, window - 1)), draw.randint(window + 1, 3 * window)):
            batch, heads = draw.randint(1, 3), draw.randint(1, 4)
            shape = (batch, heads, time, draw.choice(HEAD_DIMS))
            yield "sliding_window_attention", 3 * [shape], (window,)
            yield "swiglu", 2 * [(batch, time, draw.randint(8, 520))], ()


def _results(
    kernel: Callable[..., Tensor], inputs: list[Tensor], rest: tuple[int, ...], upstream: Tensor
) -> list[Tensor]:
    leaves = [x.clone().requires_grad_() for x in inputs]
    with torch.enable_grad():
        output = kernel(*(x.clone() for x in leaves), *rest)  # a kernel may work in place
        if output.shape != upstream.shape:
            raise ValueError(f"its output has shape {tuple(output.shape)}")
        gradients = torch.autograd.grad(output, leaves, upstream.to(output), materialize_grads=True)
    return [x.detach().float() for x in (output, *gradients)]
