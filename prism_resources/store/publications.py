"""Stores the journal of the top model, with a row for each completed publication."""

from dataclasses import dataclass

from prism_core.submission import Json
from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables
from prism_resources.store.schema import publications


@dataclass(frozen=True, kw_only=True)
class Publication:
    id: int
    submission_id: str
    target: str
    score: int
    """The published score, or 0 for a withdrawal."""
    detail: Json
    published_at_ms: int


class Publications(Tables):
    def record(self, submission_id: str, target: str, score: int, detail: Json) -> Publication:
        row = {"submission_id": submission_id, "target": target, "score": score, "detail": detail}
        insert = publications.insert().values(**row, published_at_ms=now_ms())
        return Publication(**self.db.execute(insert.returning(publications)).one()._asdict())

    def last(self, target: str) -> Publication | None:
        query = publications.select().filter_by(target=target).order_by(publications.c.id.desc())
        row = self.db.execute(query.limit(1)).first()
        return None if row is None else Publication(**row._asdict())
