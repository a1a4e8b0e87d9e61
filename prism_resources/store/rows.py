"""What the store's parts share."""

import re
from dataclasses import dataclass

import sqlalchemy as sa

from prism_core.outcome import NoScore, Outcome, Reason, Score


@dataclass(frozen=True)
class Tables:
    """Some related tables, within one transaction."""

    db: sa.Connection


def storable(value: object) -> object:
    """A miner's error text may hold NULs and lone surrogates; PostgreSQL and UTF-8 cannot."""
    if isinstance(value, dict):
        return {key: storable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [storable(each) for each in value]
    return re.sub("[\0\ud800-\udfff]", "\ufffd", value) if isinstance(value, str) else value


def outcome_columns(outcome: Outcome) -> dict[str, int | None]:
    if isinstance(outcome, Score):
        return {"score": outcome.value, "no_score_reason": None}
    return {"score": None, "no_score_reason": int(outcome.reason)}


def read_outcome(score: int | None, no_score_reason: int) -> Outcome:
    return NoScore(Reason(no_score_reason)) if score is None else Score(score)
