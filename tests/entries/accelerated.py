"""A loop under Accelerate, with accumulation, mixed precision and transformers' own schedule."""

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from transformers import AutoModelForCausalLM, GPTNeoXConfig, get_cosine_schedule_with_warmup


def build_model(ctx):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    config = GPTNeoXConfig(vocab_size=ctx["vocab_size"], num_attention_heads=2, **sizes)
    return AutoModelForCausalLM.from_config(config)


def train(model, ctx):
    set_seed(ctx["seed"] % 2**32)
    accelerator = Accelerator(gradient_accumulation_steps=2, mixed_precision="bf16")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.03)
    schedule = get_cosine_schedule_with_warmup(optimizer, 0, ctx["max_train_steps"])
    model, optimizer, schedule = accelerator.prepare(model, optimizer, schedule)
    for step, (ids, _) in enumerate(ctx["train_stream"]):
        with accelerator.accumulate(model):
            loss = model(ids, labels=ids).loss
            accelerator.backward(loss)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        ctx["telemetry"].report(loss=loss, step=step)
