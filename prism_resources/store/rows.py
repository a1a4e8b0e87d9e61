"""Holds the base class of the store's query classes, and the conversions that they share."""

import re
from dataclasses import dataclass
from typing import Any, TypeAlias

import sqlalchemy as sa

from prism_core.outcome import NoScore, Outcome, Reason, Score

Row: TypeAlias = "sa.Row[*tuple[Any, ...]]"


@dataclass(frozen=True)
class Tables:
    """The queries on a few related tables, all made within one transaction."""

    db: sa.Connection

    def _value(self, query: sa.Executable) -> Any | None:
        """Returns the first column of the first row, or None if there is no row."""
        return self.db.scalar(query)

    def _exists(self, *conditions: sa.ColumnElement[bool]) -> bool:
        return bool(self.db.scalar(sa.select(sa.exists().where(*conditions))))

    def _insert(self, table: sa.Table, **columns: object) -> None:
        self.db.execute(table.insert().values(columns))

    def _update(self, key: sa.Column[Any], value: object, **columns: object) -> None:
        """Sets the columns of the rows whose `key` column holds `value`."""
        self.db.execute(key.table.update().where(key == value).values(columns))


def storable(value: object) -> object:
    """Replaces NULs and lone surrogates, which a miner's text may hold and PostgreSQL cannot."""
    if isinstance(value, dict):
        return {key: storable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [storable(each) for each in value]
    return re.sub("[\0\ud800-\udfff]", "\ufffd", value) if isinstance(value, str) else value


def outcome_columns(outcome: Outcome) -> dict[str, int | None]:
    if isinstance(outcome, Score):
        return {"score": outcome.value, "no_score_reason": None}
    return {"score": None, "no_score_reason": int(outcome.reason)}


def read_outcome(row: Row) -> Outcome:
    return NoScore(Reason(row.no_score_reason)) if row.score is None else Score(row.score)
