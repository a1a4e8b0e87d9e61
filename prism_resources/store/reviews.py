"""What screening has cost: each answer of a reviewer, and each precheck."""

import sqlalchemy as sa

from prism_core.submission import Json
from prism_resources.store.rows import Tables, storable
from prism_resources.store.schema import prechecks, reviews


class Reviews(Tables):
    def answer(self, submission_id: str, step: str) -> Json | None:
        query = sa.select(reviews.c.answer).filter_by(submission_id=submission_id, step=step)
        found: Json | None = self.db.scalar(query)
        return found

    def save(self, submission_id: str, step: str, answer: Json) -> None:
        row = {"submission_id": submission_id, "step": step, "answer": storable(answer)}
        self.db.execute(reviews.insert().values(row))

    def prechecks_used(self, identity: str, day: str) -> int:
        query = sa.select(prechecks.c.used).filter_by(identity=identity, day=day)
        return self.db.scalar(query) or 0

    def spend_precheck(self, identity: str, day: str) -> None:
        used = self.prechecks_used(identity, day) + 1
        self.db.execute(prechecks.delete().filter_by(identity=identity))
        self.db.execute(prechecks.insert().values(identity=identity, day=day, used=used))
