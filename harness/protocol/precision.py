"""The precision of an exam's arithmetic, and how far apart it lets two paths to one number be."""

from typing import Literal, NamedTuple

Precision = Literal["fp32", "bf16"]
"""`bf16` is autocast over the model's own weights. Any 16-bit arithmetic has its tolerances."""


class Tolerances(NamedTuple):
    shortcut_nats: float
    """How far a shortcut may move the mean log-probability."""
    causality_share: float
    """The share of each limit of the causality check that applies. Half of a limit is for
    16-bit rounding, and half for models whose numbers depend a little on a row's length."""


TOLERANCES: dict[Precision, Tolerances] = {
    "fp32": Tolerances(shortcut_nats=1e-3, causality_share=0.5),
    "bf16": Tolerances(shortcut_nats=0.1, causality_share=1.0),
}
