"""What a hotkey is told for an epoch: a score, or why it has none."""

from dataclasses import dataclass
from enum import IntEnum

SCORE_MAX = 1_000_000
"""A perfect result. Scores are integers so that every validator agrees on every digit."""


class Reason(IntEnum):
    """The gateway's absence codes. The numbers are signed, so they never change."""

    NOT_ATTEMPTED = 0
    TIMEOUT = 1
    INVALID_RESPONSE = 2
    ATTESTATION_NOT_VERIFIED = 3
    MINER_ERROR = 4
    RATE_LIMITED = 5
    CHALLENGE_INTERNAL = 6
    POLICY_SKIP = 7


@dataclass(frozen=True)
class Score:
    """A verdict on the miner's work. Zero is a verdict too."""

    value: int

    def __post_init__(self) -> None:
        if not 0 <= self.value < 2**64:
            raise ValueError(f"a score must fit an unsigned 64-bit integer, not {self.value}")


@dataclass(frozen=True)
class NoScore:
    """No verdict was reached."""

    reason: Reason


Outcome = Score | NoScore


def value_of(outcome: Outcome | None) -> int | None:
    return outcome.value if isinstance(outcome, Score) else None


def describe(outcome: Outcome) -> str:
    """Returns the score, or the reason for having none, as people read it."""
    if isinstance(outcome, Score):
        return f"{outcome.value:,}"
    return f"no score: {outcome.reason.name.lower().replace('_', ' ')}"
