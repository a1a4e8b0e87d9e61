"""The hot spots. Put faster versions here, under the same names and with the same results.

Attribution swaps this whole package, to tell a kernel's gain from an architecture's.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def sliding_window_attention(q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
    """Each position attends to itself and the `window - 1` before it, one block at a time.

    All tensors are (batch, heads, time, head_dim).
    """
    first = slice(0, window)
    blocks = [
        F.scaled_dot_product_attention(
            q[:, :, first], k[:, :, first], v[:, :, first], is_causal=True
        )
    ]
    # A later block sees the previous block and itself, so its query i sits at key window + i.
    band = torch.ones(window, 2 * window, dtype=torch.bool, device=q.device).triu(1).tril(window)
    for start in range(window, q.size(2), window):
        size = min(window, q.size(2) - start)
        own, seen = slice(start, start + size), slice(start - window, start + size)
        mask = band[:size, : window + size]
        blocks.append(
            F.scaled_dot_product_attention(q[:, :, own], k[:, :, seen], v[:, :, seen], mask)
        )
    return torch.cat(blocks, dim=2)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """Both are (batch, time, hidden)."""
    return F.silu(gate) * up
