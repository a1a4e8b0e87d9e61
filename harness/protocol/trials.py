"""Requests that put a model to work rather than question it: timing, and the width sweep."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from harness.protocol.message import MAX_WHOLE, Ask, Message, Rows, Text

SMALL_BUILD = {
    "d_model": 128, "n_layer": 4, "n_head": 4, "mlp_hidden": 320, "attn_heads": 4,
    "delta_key_dim": 64, "delta_value_dim": 128,
}  # fmt: skip
"""The geometry that a `live` sweep builds, and that the preflight tries."""
MAX_COUNT = MAX_WHOLE

# Bounded, so that no arithmetic on an answer overflows or divides by zero.
Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Seconds = Annotated[float, Field(ge=1e-9, le=1e9)]


class Workload(Message):
    """Read `rows` prompts of `length` tokens at once, then take `steps` more tokens one by one."""

    rows: Count
    length: Count
    steps: Count

    @model_validator(mode="after")
    def _has_room_for_a_passage(self) -> Self:
        if 8 * self.steps > self.length:
            raise ValueError("a prompt must be at least eight times as long as its steps")
        return self


class Timing(Ask):
    """Asks for the model's decoding to be timed on each workload."""

    kind: Literal["timing"] = "timing"
    texts: list[str]
    """Real texts to cycle into prompts, so that being timed looks like being examined."""
    throughput: Workload
    latency: list[Workload]
    """The workloads for latency, shortest first."""


class Timed(Message):
    """A workload that ran, and whose output depended on the first quarter of its prompts."""

    workload: Workload
    prefill_s: Seconds
    steps_s: Seconds
    """The time of all the steps together."""
    cached: bool = False
    """Whether it ran on the model's cached-step API."""
    recall_nats: float | None = None
    """How much likelier a token of a passage was for having been in the first quarter."""
    peak_bytes: int | None = Field(default=None, ge=0, le=MAX_COUNT)
    """GPU memory, above what was in use before the workload."""
    watts: float | None = Field(default=None, gt=0, le=1e9)
    """Mean GPU power during the steps."""


class Untimed(Message):
    workload: Workload
    reason: Text


class TimingAnswer(Message):
    kind: Literal["timing"] = "timing"
    throughput: Timed | Untimed
    latency: Rows[Timed | Untimed]


class Sweep(Ask):
    """Asks for a fresh build to be trained at each width and learning rate."""

    kind: Literal["sweep"] = "sweep"
    texts: list[str]
    """Cycled into batches, which are the same for every run."""
    geometry: dict[str, int]
    widths: list[PositiveFloat]
    learning_rates: list[PositiveFloat]
    steps: PositiveInt
    rows: PositiveInt
    length: PositiveInt


class SweepRun(Message):
    width: float
    learning_rate: float
    n_params: Count
    loss: PositiveFloat | None
    """The lowest loss on a batch. None if the run diverged."""


class SweepAnswer(Message):
    kind: Literal["sweep"] = "sweep"
    runs: Rows[SweepRun]
    stopped: Text | None = None
    """Why some runs are missing."""
