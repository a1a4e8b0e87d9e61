"""Defines anchor sets: the scales, weights and gates of the composite, in a file known by hash."""

import hashlib
import json
import math
from importlib.resources import files
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError, model_validator

from prism_core.errors import PrismError
from prism_core.record import Record
from prism_core.scoring.norms import Norm, Positive

SCORED_GROUPS = ("g1", "g2", "g3", "g4", "g5", "g6", "g7", "g8")
"""In the order of summation. Any other group of a set is neither scored nor required."""

Fraction = Annotated[float, Field(ge=0, le=1)]


class Group(Record):
    weight: Fraction
    """The group's exponent in the geometric mean."""
    metrics: dict[str, Norm]


class Gates(Record):
    g3_min: Fraction
    """A floor for G3 that is recorded but not enforced."""
    g8_min: Fraction
    ci_half_width_delta: Positive
    max_params: PositiveInt
    min_params: NonNegativeInt = 0
    max_wall_s: Positive
    max_flops: Positive | None = None
    """None means that there is no gate on FLOPs."""
    min_spend_fraction: Fraction = 0.0


class Mirror(Record):
    tau_m: Fraction
    """How far the public side may lead the private side without a penalty."""
    groups: tuple[str, ...]


class Bootstrap(Record):
    b: Annotated[int, Field(ge=2)]
    """The number of replicates."""
    lcb_z: Annotated[float, Field(ge=0, allow_inf_nan=False)]


class AnchorSet(Record, extra="ignore"):
    """An anchor file, as read by `parse`. Unknown top-level members are hashed but not read."""

    format: Literal[1]
    version: NonNegativeInt
    status: Literal["placeholder", "calibrated"]
    groups: dict[str, Group]
    gates: Gates
    mirror: Mirror
    bootstrap: Bootstrap
    content: bytes = Field(exclude=True, repr=False)
    """The exact file."""

    @classmethod
    def parse(cls, content: bytes) -> Self:
        """Reads an anchor file. Raises PrismError unless every run can be scored against it."""
        try:
            document = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise PrismError(f"the anchor set is not JSON: {error}") from error
        if not isinstance(document, dict):
            raise PrismError("the anchor set is not a JSON object")
        try:
            return cls.model_validate(document | {"content": content})
        except ValidationError as error:
            first = error.errors()[0]
            place = f" at {'/'.join(map(str, first['loc']))}" if first["loc"] else ""
            problem = first["msg"].removeprefix("Value error, ")
            raise PrismError(f"the anchor set is invalid{place}: {problem}") from error

    @property
    def sha256(self) -> str:
        """The pre-registration hash. Nothing is canonicalised, so anyone can check it."""
        return hashlib.sha256(self.content).hexdigest()

    def __hash__(self) -> int:
        return hash(self.content)

    @model_validator(mode="after")
    def _can_score(self) -> Self:
        for name in SCORED_GROUPS:
            if name not in self.groups or not self.groups[name].metrics:
                raise ValueError(f"group {name} needs at least one metric")
            for key, norm in self.groups[name].metrics.items():
                if norm.flaw:
                    raise ValueError(f"{key} cannot be normalised: {norm.flaw}")
        if not math.isclose(math.fsum(self.groups[name].weight for name in SCORED_GROUPS), 1):
            raise ValueError("the weights of g1 to g8 must add up to 1")
        if unknown := set(self.mirror.groups) - set(SCORED_GROUPS):
            raise ValueError(f"the mirrored group {min(unknown)} is not scored")
        if self.gates.min_params > self.gates.max_params:
            raise ValueError("min_params is above max_params")
        return self


def builtin_anchor_sets() -> dict[int, AnchorSet]:
    """Returns the placeholder sets that ship with the package, by version."""
    folder = files("prism_core.scoring") / "anchor_sets"
    return {v: AnchorSet.parse((folder / f"v{v}.json").read_bytes()) for v in range(4)}
