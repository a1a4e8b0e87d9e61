"""transformers' Trainer, on one of its own models, with a loader's worker and a callback."""

import torch
from transformers import Qwen3Config, Qwen3ForCausalLM, Trainer, TrainerCallback, TrainingArguments

import prism_telemetry


class Rows(torch.utils.data.IterableDataset):
    def __init__(self, stream):
        self.stream = stream

    def __iter__(self):
        for ids, _ in self.stream.batches():
            yield from ({"input_ids": row, "labels": row} for row in ids)


class Reporter(TrainerCallback):
    def on_log(self, args, state, control, logs=None, **_):
        if "loss" in logs:
            prism_telemetry.report(loss=logs["loss"], step=state.global_step)


def build_model(ctx):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 8}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = Qwen3Config(vocab_size=ctx["vocab_size"], tie_word_embeddings=True, **sizes, **heads)
    return Qwen3ForCausalLM(config)


def train(model, ctx):
    arguments = TrainingArguments(
        "out",
        max_steps=ctx["max_train_steps"],
        per_device_train_batch_size=ctx["batch_size"],
        learning_rate=0.02,
        logging_steps=1,
        save_steps=4,
        gradient_checkpointing=True,
        dataloader_num_workers=1,
        seed=ctx["seed"] % 2**32,
    )
    rows = Rows(ctx["train_stream"])
    return Trainer(model, arguments, train_dataset=rows, callbacks=[Reporter]).train().metrics
