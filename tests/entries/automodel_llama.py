"""AutoModel's own Llama and loss, from the pin, unedited."""

import torch
from nemo_automodel.components.loss.masked_ce import MaskedCrossEntropy
from nemo_automodel.components.models.llama.model import LlamaForCausalLM
from transformers import LlamaConfig


def build_model(ctx):
    return LlamaForCausalLM(
        LlamaConfig(
            vocab_size=ctx["vocab_size"],
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=1,
            num_attention_heads=2,
            num_key_value_heads=1,
            tie_word_embeddings=True,
        )
    )


def train(model, ctx):
    # Seeds differ by 0.2% in loss at this rate. At 0.01 it is 2%, near a verification's limit.
    optimizer, criterion = torch.optim.AdamW(model.parameters(), lr=0.001), MaskedCrossEntropy()
    for step, (ids, labels) in enumerate(ctx["train_stream"]):
        loss = criterion(model(ids).logits, labels) / labels.numel()
        loss.backward(), optimizer.step(), optimizer.zero_grad()
        ctx["telemetry"].report(loss=loss, step=step)
