"""Three gated delta-net layers to every attention layer, trained like the baseline."""

from collections.abc import Mapping
from typing import Any

from nemo_automodel.components.models.hybrid.delta_net import GatedDeltaNet
from nemo_automodel.components.models.reference.attention import Attention
from nemo_automodel.components.models.reference.geometry import Geometry, choose_geometry
from nemo_automodel.components.models.reference.training import train
from nemo_automodel.components.models.reference.transformer import Transformer

__all__ = ["build_model", "train"]

ATTENTION_EVERY = 4

FULL = Geometry(
    d_model=2048, n_layer=16, mlp_hidden=6400, n_head=16, delta_key_dim=1024, delta_value_dim=2048
)
SMALL = Geometry(
    d_model=48, n_layer=4, mlp_hidden=64, n_head=1, delta_key_dim=16, delta_value_dim=32
)


def build_model(ctx: Mapping[str, Any]) -> Transformer:
    geometry = choose_geometry(ctx, full=FULL, small=SMALL)
    mixers = [
        GatedDeltaNet(geometry) if layer % ATTENTION_EVERY else Attention(geometry, ctx["seq_len"])
        for layer in range(1, geometry.n_layer + 1)
    ]
    return Transformer(geometry, ctx["vocab_size"], mixers)
