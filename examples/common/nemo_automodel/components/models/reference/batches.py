"""How many rows to draw for a step, and how many of them to put through the model at once."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from nemo_automodel.components.models.reference.transformer import Transformer

MAX_ROWS = 4096
"""The stream's limit for one draw."""
MAX_CPU_STEP_FLOPS = 1e12
"""A CPU only ever rehearses a full-size model, so its steps are kept short."""
STATE_BYTES_PER_PARAMETER = 16
"""Weights, gradients, the optimisers' state and a bf16 copy."""
USABLE_MEMORY = 0.8


def rows_left(stream: Any) -> int:
    """The rows that the rest of the FLOPs budget pays for."""
    return int((stream.flops_cap - stream.flops_spent) // (stream.flops_per_token * stream.seq_len))


def rows_per_step(ctx: Mapping[str, Any]) -> int:
    """The smallest batch that spends the FLOPs before the cap on steps ends the run.

    Every draw counts as a step, so a small batch wastes the budget: in `live`, 8 rows would spend
    a sixth of it. At these budgets more steps beat larger ones, so the batch is no larger either.
    """
    stream = ctx["train_stream"]
    rows = min(math.ceil(rows_left(stream) / ctx["max_train_steps"]), MAX_ROWS)
    if ctx["device"] == "cpu":
        rows = min(rows, int(MAX_CPU_STEP_FLOPS // (stream.flops_per_token * stream.seq_len)))
    return max(1, rows)


def rows_per_pass(model: Transformer, ctx: Mapping[str, Any]) -> int:
    """The rows whose activations fit in the GPU's memory. A larger batch takes several passes."""
    if ctx["device"] == "cpu":
        return MAX_ROWS
    sizes, vocab_size = model.geometry, model.embedding.num_embeddings
    token_bytes = sizes.n_layer * (32 * sizes.d_model + 8 * sizes.mlp_hidden) + 10 * vocab_size
    state_bytes = STATE_BYTES_PER_PARAMETER * sum(each.numel() for each in model.parameters())
    free_bytes = USABLE_MEMORY * torch.cuda.get_device_properties(0).total_memory - state_bytes
    return max(1, int(free_bytes // (token_bytes * ctx["seq_len"])))
