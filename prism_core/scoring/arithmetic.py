"""The two operations in which Python's built-ins would change a score."""

import math
from collections.abc import Iterable


def round_half_away(x: float) -> int:
    """Round as Rust's `f64::round` does. Python's `round` sends a half to the even side."""
    fraction, whole = math.modf(x)  # exact, whereas `x + 0.5` may itself round up
    return int(whole) + (fraction >= 0.5) - (fraction <= -0.5)


def left_fold_sum(values: Iterable[float]) -> float:
    """Add in order, rounding at each step. The built-in `sum` compensates from Python 3.12."""
    total = 0.0
    for value in values:
        total += value
    return total
