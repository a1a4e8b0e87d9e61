"""One `org.*` figure.

From a model's loss on texts to bits. A text that it gave no usable answer for is charged.
"""

import math
from collections.abc import Sequence
from statistics import mean

from pydantic import Field

from harness.protocol.exam import Answer, LossAnswer
from prism_core.record import Record


class Metric(Record):
    value: float
    clusters: dict[str, float] = Field(default_factory=dict)
    """What the bootstrap resamples."""
    censored: str | None = None
    """Why it could not be measured. The value is then the worst that the key can have."""


UNANSWERED_BITS_PER_BYTE = 8.0
UNANSWERED_BITS_PER_TOKEN = 4 * UNANSWERED_BITS_PER_BYTE
"""No answer, no token count. Four bytes a token costs more than guessing over any vocabulary."""
MAX_NATS = 1e12
"""Far past any real loss, and far short of overflowing a sum."""


class Heldout(Record):
    """Means over documents, so that a long one counts no more than a short one."""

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
    """`sizes` holds each text's bytes."""
    reported = [loss.unigram_nats is not None for loss in losses if loss]
    unigram = mean(
        map(bits_per_byte, (loss.unigram_nats if loss else None for loss in losses), sizes)
    )
    return Heldout(
        bits_per_byte=mean(
            map(bits_per_byte, (loss.nats if loss else None for loss in losses), sizes)
        ),
        bits_per_token=mean(
            loss.nats / math.log(2) / loss.tokens if loss else UNANSWERED_BITS_PER_TOKEN
            for loss in losses
        ),
        unigram_bits_per_byte=unigram if reported and all(reported) else None,
        documents=len(sizes),
    )
