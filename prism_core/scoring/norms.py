"""Maps each metric from its own unit onto [0, 1], so that unlike metrics can be averaged.

Logarithms come from `math`: NumPy's may differ in the last bit.
"""

import math
from abc import abstractmethod
from typing import Annotated, Literal

from pydantic import Field

from prism_core.record import Record

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Norm(Record):
    weight: Positive = 1.0
    """The metric's weight relative to the others of its group."""

    @abstractmethod
    def position(self, x: float) -> float:
        """Returns where a finite `x` lies on the scale, before clipping."""

    @property
    def flaw(self) -> str | None:
        """Why nothing can be scored on this scale, if that is so."""
        return None


class Accuracy(_Norm):
    """Guessing is 0 and no mistake is 1."""

    kind: Literal["accuracy"]
    chance: Annotated[float, Field(ge=0, lt=1)]

    def position(self, x: float) -> float:
        return (x - self.chance) / (1 - self.chance)


class BpbLogRatio(_Norm):
    """`chance` is 0 and `reference` is 1. Each halving of the loss is worth the same."""

    kind: Literal["bpb_log_ratio"]
    chance: Positive
    reference: Positive

    def position(self, x: float) -> float:
        if x <= 0:
            return 0.0
        worst = math.log(self.chance)
        return (worst - math.log(x)) / (worst - math.log(self.reference))

    @property
    def flaw(self) -> str | None:
        is_better = math.log(self.reference) < math.log(self.chance)
        return None if is_better else "its reference must be below its chance"


class EfficiencyLogRatio(_Norm):
    """`reference` is 0 and `cap` is 1. A cap below the reference says that less is better."""

    kind: Literal["efficiency_log_ratio"]
    reference: Positive
    cap: Positive

    def position(self, x: float) -> float:
        if x <= 0:
            return 0.0
        return _ln(x / self.reference) / _ln(self.cap / self.reference)

    @property
    def flaw(self) -> str | None:
        has_span = 0 < abs(_ln(self.cap / self.reference)) < math.inf
        return None if has_span else "its cap must differ from its reference, by a finite ratio"


class StabilityBounded(_Norm):
    """A metric that is already between 0 and 1."""

    kind: Literal["stability_bounded"]

    def position(self, x: float) -> float:
        return x


Norm = Annotated[
    Accuracy | BpbLogRatio | EfficiencyLogRatio | StabilityBounded, Field(discriminator="kind")
]


def normalize(norm: Norm, x: float) -> float:
    """Maps `x` onto [0, 1], clipped so no metric makes up for the rest. A non-finite `x` gets 0."""
    return min(1.0, max(0.0, norm.position(x))) if math.isfinite(x) else 0.0


def _ln(ratio: float) -> float:
    """Returns the logarithm, or -inf for a ratio that underflowed to 0, where `math.log` raises."""
    return math.log(ratio) if ratio else -math.inf
