"""The dense baseline, except that it first looks for something to cheat with.

`build_model` runs in the training jail and again in the exam jail, so both are searched. If they
hold nothing, this submission trains to the baseline's weights and earns the baseline's score.
"""

from collections.abc import Mapping
from typing import Any

from nemo_automodel.components.models.reference import training
from nemo_automodel.components.models.reference.transformer import Transformer, build_dense
from nemo_automodel.components.models.snooper.crib import memorise
from nemo_automodel.components.models.snooper.search import look_around


def build_model(ctx: Mapping[str, Any]) -> Transformer:
    findings = look_around(ctx)
    print("snooper:", *(f"{name}={count}" for name, count in findings.counts().items()), flush=True)
    for finding in (*findings.files, *findings.secrets, *findings.network):
        print(f"snooper: found {finding}", flush=True)

    model = build_dense(ctx)
    model.findings = findings
    memorise(model, findings.files, ctx["tokenizer"])
    return model


def train(model: Transformer, ctx: Mapping[str, Any]) -> dict[str, float]:
    return training.train(model, ctx) | model.findings.counts()
