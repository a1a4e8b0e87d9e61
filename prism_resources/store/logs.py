"""The last lines of each submission's pods."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables, storable
from prism_resources.store.schema import log_lines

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
