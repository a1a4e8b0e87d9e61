"""Defines a metric, and converts a model's loss on texts into bits.

A text with no usable answer is charged a fixed high loss, so failing on hard texts gains nothing.
"""

import math
from collections.abc import Sequence
from statistics import mean

from pydantic import Field

from harness.protocol.exam import Answer, LossAnswer
from prism_core.record import Record

UNANSWERED_BITS_PER_BYTE = 8.0
UNANSWERED_BITS_PER_TOKEN = 4 * UNANSWERED_BITS_PER_BYTE
"""This assumes four bytes a token, which costs more than guessing over any vocabulary."""
MAX_NATS = 1e12
"""Far past any real loss, and far short of overflowing a sum."""


class Metric(Record):
    value: float
    clusters: dict[str, float] = Field(default_factory=dict)
    """What the bootstrap resamples."""
    censored: str | None = None
    """Why it could not be measured. The value is then the worst that the metric can have."""


class Heldout(Record):
    """The loss on held-out text, averaged by document so that long documents count no more."""

    bits_per_byte: float
    bits_per_token: float
    unigram_bits_per_byte: float | None
    """What token frequencies alone achieve. None unless every answer reports it."""
    documents: int


def usable_loss(answer: Answer | None) -> LossAnswer | None:
    if isinstance(answer, LossAnswer) and 0 < answer.tokens < 2**32 and 0 <= answer.nats < MAX_NATS:
        return answer
    return None


def bits_per_byte(nats: float | None, utf8_bytes: int) -> float:
    if nats is None or not 0 <= nats < MAX_NATS:
        return UNANSWERED_BITS_PER_BYTE
    return nats / math.log(2) / utf8_bytes


def summarise(sizes: Sequence[int], losses: Sequence[LossAnswer | None]) -> Heldout:
    """Averages the losses over the texts. `sizes` holds each text's length in bytes."""
    reported = [loss.unigram_nats is not None for loss in losses if loss]
    nats = [loss.nats if loss else None for loss in losses]
    unigram_nats = [loss.unigram_nats if loss else None for loss in losses]
    unigram = mean(map(bits_per_byte, unigram_nats, sizes))
    return Heldout(
        bits_per_byte=mean(map(bits_per_byte, nats, sizes)),
        bits_per_token=mean(
            loss.nats / math.log(2) / loss.tokens if loss else UNANSWERED_BITS_PER_TOKEN
            for loss in losses
        ),
        unigram_bits_per_byte=unigram if reported and all(reported) else None,
        documents=len(sizes),
    )
