"""Grouped-query attention with RoPE over a sliding window.

The exam asks about texts far longer than a training sequence. With a window of the training
length, no query meets a distance it was not trained on, and memory grows linearly with the text.
The price is that one layer cannot recall anything from before its window.
"""

import torch
from nemo_automodel.components.models.reference.geometry import Geometry
from nemo_automodel.components.models.reference.kernels import sliding_window_attention
from torch import Tensor, nn

ROPE_BASE = 10_000.0


def rotate(x: Tensor, positions: Tensor | None = None) -> Tensor:
    """Apply RoPE to x of shape (batch, heads, time, head_dim). `positions` is (batch, time)."""
    time, half = x.size(2), x.size(3) // 2
    # In float32, an angle at position 65,536 would be off by thousandths of a radian.
    positions = torch.arange(time, device=x.device) if positions is None else positions[:, None]
    exponents = torch.arange(half, device=x.device, dtype=torch.float64) / half
    angles = positions[..., None].double() * ROPE_BASE**-exponents
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


class Attention(nn.Module):
    def __init__(self, geometry: Geometry, window: int) -> None:
        super().__init__()
        self.window = window
        self.query_heads, self.kv_heads = geometry.query_heads, geometry.kv_heads
        self.head_dim = geometry.head_dim
        qkv_dim = (self.query_heads + 2 * self.kv_heads) * self.head_dim
        self.qkv = nn.Linear(geometry.d_model, qkv_dim, bias=False)
        self.out = nn.Linear(geometry.d_model, geometry.d_model, bias=False)
        nn.init.zeros_(self.out.weight)

    def forward(
        self,
        x: Tensor,
        positions: Tensor | None = None,
        mask: Tensor | None = None,
        *,
        memory: dict[str, Tensor] | None = None,
    ) -> Tensor:
        """An empty `memory` is filled from x. With a filled one, x is the next token alone."""
        is_step = bool(memory)
        if memory:
            positions = memory["length"].expand(len(x), 1)
        heads = self.qkv(x).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
        qk, v = heads.split([self.query_heads + self.kv_heads, self.kv_heads], dim=1)
        q, k = rotate(qk, positions).split([self.query_heads, self.kv_heads], dim=1)
        if memory is not None:
            k, v = self.remember(k, v, memory)
        group = self.query_heads // self.kv_heads
        k, v = k.repeat_interleave(group, dim=1), v.repeat_interleave(group, dim=1)
        if is_step:
            mixed = nn.functional.scaled_dot_product_attention(q, k, v)
        elif positions is None or mask is None:
            mixed = sliding_window_attention(q, k, v, self.window)
        else:
            mask = mask & (positions[:, :, None] - positions[:, None] < self.window)
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, mask[:, None])
        return self.out(mixed.transpose(1, 2).flatten(2))

    def remember(self, k: Tensor, v: Tensor, memory: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the keys and values to attend to, and keep those that the next token can see."""
        length = memory["length"] + 1 if memory else torch.full((), k.size(2), device=k.device)
        if memory:
            k, v = torch.cat([memory["k"], k], dim=2), torch.cat([memory["v"], v], dim=2)
        seen = slice(max(0, k.size(2) - self.window + 1), None)
        memory.update(k=k[:, :, seen].clone(), v=v[:, :, seen].clone(), length=length)
        return k, v
