"""The hooks behind `prism_telemetry`. They work in any process of a training jail."""

import math
from collections.abc import Mapping
from typing import NoReturn, SupportsFloat, SupportsInt

import torch

from harness.runner.relay import own_link

MAX_LAYER_STATS = 64


class FinishEvaluation(BaseException):
    """Ends training early. It is no Exception, so a training loop's own handlers let it through."""


def report(
    loss: SupportsFloat | None = None,
    step: SupportsInt | None = None,
    grad_norm: SupportsFloat | None = None,
    layer_stats: Mapping[str, SupportsFloat] | None = None,
) -> None:
    """Add a point to the run's loss curve. Outside training the point is dropped."""
    if loss is None or step is None:
        raise ValueError("prism_telemetry.report needs both loss= and step=")
    point = {"step": int(step), "loss": finite(loss), "grad_norm": finite(grad_norm)}
    stats = list((layer_stats or {}).items())[:MAX_LAYER_STATS]
    flat = {str(name)[:64]: finite(value) for name, value in stats}
    if link := own_link():
        link.tell("report", point={**point, "layer_stats": flat or None})


def finish_evaluation() -> NoReturn:
    """End training now, and have the model examined as it is."""
    raise FinishEvaluation


def finite(value: object) -> float | None:
    """Return the value as a finite float, which JSON can hold, or else None."""
    if isinstance(value, torch.Tensor):
        value = value.detach()
    if isinstance(value, SupportsFloat) and math.isfinite(number := float(value)):
        return number
    return None
