"""Muon: momentum SGD whose update to each weight matrix is made orthogonal before it is applied.

A gradient is dominated by a few directions. Setting all of its singular values to about 1 lets
the rare directions learn as fast as the common ones. The method and the coefficients of the
iteration are those of Jordan et al., "Muon: An optimizer for hidden layers in neural networks".
"""

from collections.abc import Iterable

import torch
from torch import Tensor

COEFFICIENTS = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values moved close to 1, by Newton-Schulz iteration."""
    is_tall = matrix.size(0) > matrix.size(1)
    x = matrix.mT if is_tall else matrix  # so that the Gram matrix is the smaller one
    x = (x / (x.norm() + 1e-7)).to(torch.bfloat16 if x.is_cuda else torch.float32)
    a, b, c = COEFFICIENTS
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x


class Muon(torch.optim.Optimizer):
    """For the matrices of hidden layers. Embeddings and vectors do better with Adam."""

    def __init__(
        self, matrices: Iterable[Tensor], *, lr: float, momentum: float, weight_decay: float
    ) -> None:
        super().__init__(matrices, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                if not (state := self.state[weight]):
                    state["velocity"] = torch.zeros_like(weight)
                velocity = state["velocity"].lerp_(weight.grad, 1 - group["momentum"])
                update = orthogonalise(weight.grad.lerp(velocity, group["momentum"]))  # Nesterov
                # A tall matrix spreads the same norm over more outputs, so its step is larger.
                scale = max(1.0, weight.size(0) / weight.size(1)) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update, alpha=-group["lr"] * scale)
