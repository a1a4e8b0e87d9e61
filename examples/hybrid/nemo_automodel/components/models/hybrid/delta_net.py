"""Gated delta-net: a fixed-size memory that is corrected, not appended to, by each token.

Each head keeps a matrix S from keys to values. For every token:

    S = decay * S                       forget a little
    S = S + k^T (beta * (v - k S))      move what is stored under k towards v
    output = q S

With unit keys and beta and decay in (0, 1), no step amplifies S, so any length is stable.
"""

import torch
import torch.nn.functional as F
from nemo_automodel.components.models.reference.geometry import Geometry
from nemo_automodel.components.models.reference.transformer import NORM_EPS, Memory
from torch import Tensor, nn

CHUNK = 32
CONV_WIDTH = 4


def chunked_delta_rule(
    q: Tensor, k: Tensor, v: Tensor, beta: Tensor, log_decay: Tensor, memory: Memory | None = None
) -> Tensor:
    """The recurrence above, in parallel within a chunk and in sequence between chunks.

    q and k are (batch, heads, time, key_dim), v and the result (batch, heads, time, value_dim),
    beta and log_decay (batch, heads, time). S is taken from `memory`, if any, and left there.
    """
    memory = {} if memory is None else memory
    time = q.size(2)
    chunk = min(CHUNK, time)
    q, k, v, beta, log_decay = (  # each (batch, heads, chunks, chunk, features)
        F.pad(x, (0, 0, 0, -time % chunk)).unflatten(2, (-1, chunk))
        for x in (q, k, v, beta[..., None], log_decay[..., None])
    )

    # between[i, j] is the share of token j's write that is left at token i. Summing each span
    # before exp, not dividing running products, keeps it exact when the decay underflows.
    spans = log_decay.expand(-1, -1, -1, -1, chunk).tril(-1).cumsum(-2)
    between = spans.exp().tril()
    since_start = log_decay.cumsum(-2).exp()
    until_end = between[..., -1, :, None]

    # A token's write depends on the earlier writes of its chunk: a triangular system. Its solution
    # is linear in the state at the chunk's start, so all chunks are solved before any is known.
    overlap = (beta * k) @ k.mT * between
    targets = beta * torch.cat([v, k * since_start], dim=-1)
    solved = torch.linalg.solve_triangular(overlap, targets, upper=False, unitriangular=True)
    fresh, stale = solved.split([v.size(-1), k.size(-1)], dim=-1)

    state = memory.get("state", q.new_zeros(*q.shape[:2], k.size(-1), v.size(-1)))
    states, writes = [], []
    per_chunk = (x.unbind(2) for x in (fresh, stale, k * until_end, since_start[..., -1:, :]))
    for chunk_fresh, chunk_stale, chunk_keys, chunk_decay in zip(*per_chunk, strict=True):
        states.append(state)
        writes.append(chunk_fresh - chunk_stale @ state)
        state = chunk_decay * state + chunk_keys.mT @ writes[-1]
    memory["state"] = state

    from_earlier_chunks = (q * since_start) @ torch.stack(states, dim=2)
    from_own_chunk = (q @ k.mT * between) @ torch.stack(writes, dim=2)
    return (from_earlier_chunks + from_own_chunk).flatten(2, 3)[:, :, :time]


class GatedDeltaNet(nn.Module):
    def __init__(self, geometry: Geometry) -> None:
        super().__init__()
        d_model, self.heads = geometry.d_model, geometry.n_head
        key_dim, value_dim = geometry.delta_key_dim, geometry.delta_value_dim
        if not key_dim or not value_dim or key_dim % self.heads or value_dim % self.heads:
            raise ValueError(
                f"delta_key_dim {key_dim} and delta_value_dim {value_dim} "
                f"must each split into {self.heads} heads"
            )
        self.qkv_dims = [key_dim, key_dim, value_dim]
        self.qkv = nn.Linear(d_model, sum(self.qkv_dims), bias=False)
        self.taps = nn.Parameter(torch.empty(CONV_WIDTH, sum(self.qkv_dims)).uniform_(-0.5, 0.5))
        self.beta = nn.Linear(d_model, self.heads, bias=False)
        self.forget = nn.Linear(d_model, self.heads, bias=False)
        # The heads start with memories from about 8 to 150 tokens long.
        self.forget_bias = nn.Parameter(torch.linspace(-2.0, -5.0, self.heads))
        self.norm = nn.RMSNorm(value_dim // self.heads, eps=NORM_EPS)
        self.gate = nn.Linear(d_model, value_dim, bias=False)
        self.out = nn.Linear(value_dim, d_model, bias=False)
        nn.init.zeros_(self.out.weight)

    def convolve(self, x: Tensor, memory: Memory | None) -> Tensor:
        """Blend each channel with its last few values, so a key can describe earlier tokens."""
        before = memory["recent"] if memory else x.new_zeros(len(x), CONV_WIDTH - 1, x.size(2))
        padded = torch.cat([before, x], dim=1)
        if memory is not None:
            memory["recent"] = padded[:, 1 - CONV_WIDTH :].clone()
        return sum(tap * padded[:, i : i + x.size(1)] for i, tap in enumerate(self.taps))

    def forward(self, x: Tensor, *, memory: Memory | None = None) -> Tensor:
        q, k, v = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in F.silu(self.convolve(self.qkv(x), memory)).split(self.qkv_dims, dim=-1)
        )
        beta = self.beta(x).sigmoid().mT
        log_decay = -F.softplus(self.forget(x) + self.forget_bias).mT

        # Rounding errors would build up in the state, so it stays in float32 under autocast.
        with torch.autocast(x.device.type, enabled=False):
            q, k = F.normalize(q.float(), dim=-1), F.normalize(k.float(), dim=-1)
            recalled = chunked_delta_rule(q, k, v.float(), beta.float(), log_decay.float(), memory)
        recalled = self.norm(recalled.transpose(1, 2).to(x.dtype)).flatten(2)
        return self.out(recalled * F.silu(self.gate(x)))
