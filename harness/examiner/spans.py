"""Stretches of tokens to be scored, and what a jail claimed of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

FINAL_WEIGHTS = ""
"""Any other weights are named by their snapshot's folder."""

Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Span:
    """Token ids, of which those from `start` on are scored, each given all before it."""

    ids: Sequence[int]
    start: int
    marked: Sequence[int] = ()
    """Scored tokens that are also reported apart, counted from `start`."""


@dataclass(frozen=True)
class Claimed:
    """What the jail said of a span's scored tokens."""

    span: Span
    logprobs: Numbers
    audited: Sequence[int]
    """Which of those the audit draws from."""
    weights: str = FINAL_WEIGHTS


def windows(span: Span, width: int | None) -> list[Span]:
    """Cut context from the left to fit `width` inputs. A longer answer is scored in pieces."""
    if span.start >= len(span.ids):
        return []
    if width is None or len(span.ids) - 1 <= width:
        return [span]
    pieces, start = [], span.start
    while start < len(span.ids):
        end = min(len(span.ids), max(width + 1, start + (width + 1) // 2))
        first = max(0, end - width - 1)
        pieces.append(Span(span.ids[first:end], start - first))
        start = end
    return pieces


def asking_next(prefix: Sequence[int], width: int | None) -> Span:
    """The span that asks for the token after `prefix`. A 0 holds that token's place."""
    [span] = windows(Span([*prefix, 0], len(prefix)), width)
    return span
