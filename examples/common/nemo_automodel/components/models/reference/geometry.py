"""A model's sizes, and how the harness's context selects and overrides them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

FULL_SIZE_MAX_PARAMS = 1_000_000_000
QUERIES_PER_KEY = 4

# Head counts grow with the width, so that a wider model has more heads of the same size.
WIDTHS = ("d_model", "mlp_hidden", "n_head", "attn_heads", "delta_key_dim", "delta_value_dim")


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """Field names are those of the harness's overrides."""

    d_model: int
    n_layer: int
    mlp_hidden: int
    n_head: int
    """Heads of a delta-net layer, and of an attention layer unless `attn_heads` is set."""
    attn_heads: int | None = None
    delta_key_dim: int | None = None
    """Summed over heads, as is `delta_value_dim`. A dense model uses neither."""
    delta_value_dim: int | None = None

    def __post_init__(self) -> None:
        if self.d_model % (2 * self.query_heads):
            raise ValueError(
                f"d_model {self.d_model} does not split into {self.query_heads} heads "
                "of the even size that RoPE needs"
            )

    @property
    def query_heads(self) -> int:
        return self.attn_heads or self.n_head

    @property
    def kv_heads(self) -> int:
        return self.query_heads // math.gcd(self.query_heads, QUERIES_PER_KEY)

    @property
    def head_dim(self) -> int:
        return self.d_model // self.query_heads


def choose_geometry(ctx: Mapping[str, Any], *, full: Geometry, small: Geometry) -> Geometry:
    """The size that the parameter cap allows, with any overrides, times the width multiplier."""
    geometry = full if ctx["max_params"] >= FULL_SIZE_MAX_PARAMS else small
    given = {**ctx, **ctx.get("arch", {})}
    overrides = {name: int(given[name]) for name in (*WIDTHS, "n_layer") if name in given}
    geometry = replace(geometry, **overrides)

    multiplier = given.get("prism_width_multiplier", 1.0)
    widths = {name: getattr(geometry, name) for name in WIDTHS}
    scaled = {name: max(1, round(size * multiplier)) for name, size in widths.items() if size}
    return replace(geometry, **scaled)
