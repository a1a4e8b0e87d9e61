"""Runs on pods, the metrics graded from them, and the verdicts on them.

The last lines of each submission's pods.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from prism_core.payer import Backend
from prism_core.review import Verdict
from prism_core.submission import Json, Rental, Run
from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables, storable
from prism_resources.store.schema import log_lines, run_metrics, runs, verdicts


class Runs(Tables):
    def open(
        self,
        submission_id: str,
        *,
        backend: Backend,
        order: str,
        launch_round: int,
        payer: str = "operator",
    ) -> Run:
        insert = runs.insert().values(
            submission_id=submission_id,
            backend=backend,
            payer=payer,
            state="renting",
            order=order,
            launch_round=launch_round,
            not_before_ms=0,
            log_lines=0,
            started_at_ms=now_ms(),
        )
        return _run(self.db.execute(insert.returning(runs)).mappings().one())

    def latest(self, submission_id: str) -> Run | None:
        query = runs.select().where(runs.c.submission_id == submission_id)
        row = self.db.execute(query.order_by(runs.c.id.desc()).limit(1)).mappings().first()
        return None if row is None else _run(row)

    def get(self, run_id: int) -> Run:
        return _run(self.db.execute(runs.select().filter_by(id=run_id)).mappings().one())

    def of(self, submission_id: str) -> list[Run]:
        query = runs.select().filter_by(submission_id=submission_id).order_by(runs.c.id)
        return [_run(row) for row in self.db.execute(query).mappings()]

    def unreleased(self) -> list[Run]:
        """Runs whose pod may still exist."""
        query = runs.select().where(runs.c.released_at_ms.is_(None)).order_by(runs.c.id)
        return [_run(row) for row in self.db.execute(query).mappings()]

    def update(self, run_id: int, **columns: object) -> Run:
        if "state" in columns:  # what was seen of the pod was about the state before
            columns = {"seen": None, "silent_since_ms": None, "not_before_ms": 0, **columns}
        if isinstance(rental := columns.get("rental"), Rental):
            columns["rental"] = rental.model_dump()
        update = runs.update().where(runs.c.id == run_id).values(**columns)
        return _run(self.db.execute(update.returning(runs)).mappings().one())

    def metrics(self, run_id: int) -> Json | None:
        query = sa.select(run_metrics.c.metrics).where(run_metrics.c.run_id == run_id)
        found: Json | None = self.db.scalar(query)
        return found

    def save_metrics(self, run_id: int, metrics: Json) -> None:
        self.db.execute(run_metrics.delete().where(run_metrics.c.run_id == run_id))
        self.db.execute(run_metrics.insert().values(run_id=run_id, metrics=metrics))

    def verdict(self, submission_id: str, run_id: int | None) -> Verdict | None:
        """The review of a run or, with no run, the screening before any."""
        found = self.db.scalar(
            sa.select(verdicts.c.verdict).where(
                verdicts.c.submission_id == submission_id, verdicts.c.run_id == run_id
            )
        )
        return None if found is None else Verdict.model_validate(found)

    def save_verdict(self, submission_id: str, run_id: int | None, verdict: Verdict) -> None:
        self.db.execute(
            verdicts.insert().values(
                submission_id=submission_id, run_id=run_id, verdict=verdict.model_dump(mode="json")
            )
        )


def _run(row: sa.RowMapping) -> Run:
    fields = {str(name): value for name, value in row.items()}
    return Run(**{**fields, "rental": row["rental"] and Rental.model_validate(row["rental"])})


KEPT_LINES = 400


@dataclass(frozen=True)
class LogLine:
    seq: int
    at_ms: int
    line: str


class Logs(Tables):
    def append(self, submission_id: str, lines: Sequence[str]) -> None:
        if not lines:
            return
        own = log_lines.c.submission_id == submission_id
        last = self.db.scalar(sa.select(sa.func.max(log_lines.c.seq)).where(own)) or 0
        rows = [{"seq": seq, "line": storable(line)} for seq, line in enumerate(lines, last + 1)]
        insert = log_lines.insert().values(submission_id=submission_id, at_ms=now_ms())
        self.db.execute(insert, rows)
        old = log_lines.c.seq <= last + len(lines) - KEPT_LINES
        self.db.execute(log_lines.delete().where(own, old))

    def since(self, submission_id: str, seq: int) -> list[LogLine]:
        query = log_lines.select().filter_by(submission_id=submission_id)
        rows = self.db.execute(query.where(log_lines.c.seq > seq).order_by(log_lines.c.seq))
        return [LogLine(row.seq, row.at_ms, row.line) for row in rows]
