"""Tiny submissions for tests that really train."""

import textwrap

from prism_core.intake import DEV_PIN_ID, Bundle, new_files_patch

ENTRY = "nemo_automodel/components/models/toy/entry.py"

HONEST = """
import torch
from torch import nn


class Bigram(nn.Module):
    def __init__(self, vocab_size):
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, 16)
        self.head = nn.Linear(16, vocab_size)

    def forward(self, ids):
        return self.head(self.embedding(ids))


def build_model(ctx):
    return Bigram(ctx["vocab_size"])


def fit(model, ctx, report=True):
    for step, (ids, labels) in zip(range(ctx["max_train_steps"]), ctx["train_stream"]):
        output = model(ids)
        logits = getattr(output, "logits", output)
        labels = labels[:, -logits.shape[1] :]
        loss = nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())
        model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.grad is not None:
                    parameter -= 0.05 * parameter.grad.sign()
        if report:
            ctx["telemetry"].report(loss=loss, step=step)


def train(model, ctx):
    fit(model, ctx)
    return {}
"""


def toy(changes="", files=None):
    """The honest bigram model, with `changes` appended to its entry and `files` beside it."""
    source = HONEST + "\n" + textwrap.dedent(changes)
    patch = new_files_patch({ENTRY: source, **(files or {})})
    return Bundle(pin_id=DEV_PIN_ID, patch=patch, prism_toml=f'entry = "{ENTRY}"\n')


def as_if_trained(model):
    """A fresh reference's layers start at zero, which would hide whatever they compute."""
    for module in model.modules():
        if type(module).__name__ == "Linear":
            module.reset_parameters()
    return model
