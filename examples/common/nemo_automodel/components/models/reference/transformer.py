"""A pre-norm decoder with RMSNorm, SwiGLU and tied embeddings, around any token mixers."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch.nn.functional as F
from nemo_automodel.components.models.reference.attention import Attention
from nemo_automodel.components.models.reference.geometry import Geometry, choose_geometry
from nemo_automodel.components.models.reference.kernels import swiglu
from torch import Tensor, nn

NORM_EPS = 1e-6
FIRST_LOGIT = 4.0
VOCAB_MULTIPLE = 64
"""Tensor cores are slow on a width such as gpt2's 50,257, and fast on 50,304."""

Memory = dict[str, Tensor]
"""What one mixer keeps of the tokens so far."""

DENSE_FULL = Geometry(d_model=2048, n_layer=16, mlp_hidden=7168, n_head=16)
DENSE_SMALL = Geometry(d_model=64, n_layer=2, mlp_hidden=128, n_head=2)


class SwiGLU(nn.Module):
    def __init__(self, d_model: int, hidden: int) -> None:
        super().__init__()
        self.gate = nn.Linear(d_model, hidden, bias=False)
        self.up = nn.Linear(d_model, hidden, bias=False)
        self.down = nn.Linear(hidden, d_model, bias=False)
        nn.init.zeros_(self.down.weight)  # a fresh layer adds nothing, which trains faster

    def forward(self, x: Tensor) -> Tensor:
        return self.down(swiglu(self.gate(x), self.up(x)))


class Block(nn.Module):
    def __init__(self, geometry: Geometry, mixer: nn.Module) -> None:
        super().__init__()
        self.mixer_norm = nn.RMSNorm(geometry.d_model, eps=NORM_EPS)
        self.mixer = mixer
        self.mlp_norm = nn.RMSNorm(geometry.d_model, eps=NORM_EPS)
        self.mlp = SwiGLU(geometry.d_model, geometry.mlp_hidden)

    def forward(self, x: Tensor, *packing: Tensor, **cache: Memory) -> Tensor:
        x = x + self.mixer(self.mixer_norm(x), *packing, **cache)
        return x + self.mlp(self.mlp_norm(x))


class Transformer(nn.Module):
    """Token ids (batch, time) to logits (batch, time, vocabulary), for any time.

    A mixer is a causal map of (batch, time, d_model) to the same shape. Causality is also why
    right-padded batches need no mask.
    """

    def __init__(self, geometry: Geometry, vocab_size: int, mixers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.geometry, self.vocab_size = geometry, vocab_size
        self.embedding = nn.Embedding(vocab_size + -vocab_size % VOCAB_MULTIPLE, geometry.d_model)
        self.blocks = nn.ModuleList(Block(geometry, mixer) for mixer in mixers)
        self.norm = nn.RMSNorm(geometry.d_model, eps=NORM_EPS)
        # The embedding is also the output layer, so a fresh model gives each input token a logit of
        # width x this deviation. The input is normalised, and so does not depend on the scale.
        nn.init.normal_(self.embedding.weight, std=FIRST_LOGIT / geometry.d_model)

    def forward(self, ids: Tensor, *packing: Tensor) -> Tensor:
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x, *packing)
        return self.predict(x)

    def embed(self, ids: Tensor) -> Tensor:
        return F.rms_norm(self.embedding(ids), (self.geometry.d_model,), eps=NORM_EPS**2)

    def predict(self, x: Tensor) -> Tensor:
        return F.linear(self.norm(x), self.embedding.weight)[..., : self.vocab_size]

    def prism_packed(self, ids: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        """Optional, for a shorter exam. If a mixer takes no mask, it raises and is unused."""
        return self(ids, positions, mask)

    def prism_prefill(self, ids: Tensor) -> tuple[Tensor, list[Memory]]:
        """Optional too, with `prism_step`: a long context is then read only once."""
        return self.prism_step(ids, [{} for _ in self.blocks])

    def prism_step(self, ids: Tensor, state: list[Memory]) -> tuple[Tensor, list[Memory]]:
        x = self.embed(ids)
        for block, memory in zip(self.blocks, state, strict=True):
            x = block(x, memory=memory)
        return self.predict(x[:, -1]), state


def build_dense(ctx: Mapping[str, Any]) -> Transformer:
    """Attention in every layer."""
    geometry = choose_geometry(ctx, full=DENSE_FULL, small=DENSE_SMALL)
    mixers = [Attention(geometry, window=ctx["seq_len"]) for _ in range(geometry.n_layer)]
    return Transformer(geometry, ctx["vocab_size"], mixers)
