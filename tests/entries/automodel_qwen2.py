"""AutoModel's Qwen2, with its distributed set-up and its chunked loss."""

import nemo_automodel.recipes.llm.train_ft  # noqa: F401  (the default entry must import too)
import torch
from nemo_automodel import NeMoAutoModelForCausalLM  # noqa: F401  (it builds only on CUDA)
from nemo_automodel.components.distributed.init_utils import initialize_distributed
from nemo_automodel.components.loss.chunked_ce import ChunkedCrossEntropy
from nemo_automodel.components.models.qwen2.model import Qwen2ForCausalLM
from transformers import Qwen2Config


def build_model(ctx):
    config = Qwen2Config(
        vocab_size=ctx["vocab_size"],
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
    )
    return Qwen2ForCausalLM(config)


def train(model, ctx):
    assert initialize_distributed("gloo").world_size == 1
    optimizer, criterion = torch.optim.AdamW(model.parameters(), lr=0.01), ChunkedCrossEntropy()
    for step, (ids, labels) in enumerate(ctx["train_stream"]):
        loss = criterion(model(ids).logits, labels, num_label_tokens=labels.numel())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        ctx["telemetry"].report(loss=loss, step=step)
