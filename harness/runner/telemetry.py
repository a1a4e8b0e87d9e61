"""The hooks behind `prism_telemetry`."""

import math
from collections.abc import Mapping
from typing import NoReturn, SupportsFloat, SupportsInt

import torch

from harness.runner.link import Link

MAX_LAYER_STATS = 64


class FinishEvaluation(BaseException):
    """Not an Exception, so that a training loop's own handlers let it through."""


class Telemetry:
    FinishEvaluation = FinishEvaluation

    def __init__(self, link: Link) -> None:
        self._link = link

    def report(
        self,
        loss: SupportsFloat | None = None,
        step: SupportsInt | None = None,
        grad_norm: SupportsFloat | None = None,
        layer_stats: Mapping[str, SupportsFloat] | None = None,
    ) -> None:
        if loss is None or step is None:
            raise ValueError("prism_telemetry.report needs both loss= and step=")
        point = {"step": int(step), "loss": finite(loss), "grad_norm": finite(grad_norm)}
        stats = list((layer_stats or {}).items())[:MAX_LAYER_STATS]
        flat = {str(name)[:64]: finite(value) for name, value in stats}
        self._link.tell("report", point={**point, "layer_stats": flat or None})

    def finish_evaluation(self) -> NoReturn:
        """End training now, and have the model examined as it is."""
        raise FinishEvaluation


def finite(value: object) -> float | None:
    """A number that JSON can hold, or None."""
    if isinstance(value, torch.Tensor):
        value = value.detach()
    if isinstance(value, SupportsFloat) and math.isfinite(number := float(value)):
        return number
    return None
