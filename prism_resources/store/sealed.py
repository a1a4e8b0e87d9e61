"""Stores the sealed texts' hashes, and each verified checkpoint's exams on them."""

from dataclasses import dataclass

import sqlalchemy as sa
from pydantic import TypeAdapter

from prism_core.ranking import shown_loss
from prism_core.record import Record
from prism_resources.clock import now_ms
from prism_resources.store.audits import AttemptFault, AuditJob, ExamState, unfinished_job
from prism_resources.store.rows import Tables, storable
from prism_resources.store.runs import IS_LATEST
from prism_resources.store.schema import runs, scores, sealed_exams, sealed_texts, submissions
from prism_resources.store.submissions import IS_CURRENT_SCORE


class SealedText(Record):
    id: int
    sha256: str
    """Of its documents as a JSON list, exactly as they are served once it is retired."""
    documents: int
    drawn_at_ms: int
    in_use_since_ms: int | None
    """Null while the verified entries are still being examined on it."""
    retired_at_ms: int | None


@dataclass(frozen=True, kw_only=True)
class SealedExam(AuditJob):
    table, kind = sealed_exams, "sealed"
    run_id: int
    text_id: int
    state: ExamState
    losses: list[float] | None
    """Bits a byte on each document. They are secret until the text is retired."""
    fault: AttemptFault | None

    @property
    def loss(self) -> float | None:
        return None if self.losses is None else shown_loss(self.losses)


class Sealed(Tables):
    def add_text(self, sha256: str, documents: int) -> SealedText:
        """Adds a text. The first is in use at once, and a later one waits for `put_to_use`."""
        since_ms = None if self.texts() else now_ms()
        row = {"sha256": sha256, "documents": documents, "in_use_since_ms": since_ms}
        self._insert(sealed_texts, **row, drawn_at_ms=now_ms())
        return self.texts()[-1]

    def texts(self) -> list[SealedText]:
        rows = self.db.execute(sealed_texts.select().order_by(sealed_texts.c.id))
        return [SealedText(**row._asdict()) for row in rows]

    def unretired(self) -> list[SealedText]:
        """Returns the text in use, and then its successor if there is one."""
        return [text for text in self.texts() if text.retired_at_ms is None]

    def put_to_use(self, successor: SealedText) -> None:
        self._update(sealed_texts.c.id, self.unretired()[0].id, retired_at_ms=now_ms())
        self._update(sealed_texts.c.id, successor.id, in_use_since_ms=now_ms())

    def unexamined(self, competition_id: str, text_id: int | None) -> list[str]:
        """Returns the verified submissions above zero with no loss on a text, the best first."""
        is_examined = sa.exists().where(
            sealed_exams.c.submission_id == submissions.c.id,  # for its index
            sealed_exams.c.run_id == runs.c.id,
            sealed_exams.c.text_id == text_id,
            sealed_exams.c.state == "done",
        )
        query = (
            sa.select(submissions.c.id)
            .join(scores, IS_CURRENT_SCORE)
            .join(runs, runs.c.submission_id == submissions.c.id)
            .where(submissions.c.competition_id == competition_id, scores.c.score > 0)
            .where(scores.c.labels["verified"].as_boolean(), IS_LATEST, ~is_examined)
        )
        return list(self.db.scalars(query.order_by(submissions.c.bits_per_byte, submissions.c.id)))

    def open(self, submission_id: str, run_id: int, text_id: int) -> SealedExam:
        row = {"submission_id": submission_id, "run_id": run_id, "text_id": text_id}
        insert = sealed_exams.insert().values(**row, state="opened")
        return self._read(insert.returning(sealed_exams))[0]

    def finish(self, exam: SealedExam, losses: list[float]) -> SealedExam:
        return self._end(exam, state="done", losses=losses)

    def fail(self, exam: SealedExam, fault: AttemptFault) -> SealedExam:
        return self._end(exam, state="failed", fault=storable(fault.model_dump()))

    def exams(self, **where: str | int) -> list[SealedExam]:
        return self._read(sealed_exams.select().filter_by(**where).order_by(sealed_exams.c.id))

    def unfinished(self) -> SealedExam | None:
        return unfinished_job(self.db, sealed_exams, self._read)

    def _end(self, exam: SealedExam, **columns: object) -> SealedExam:
        update = sealed_exams.update().filter_by(id=exam.id).values(**columns, ended_at_ms=now_ms())
        return self._read(update.returning(sealed_exams))[0]

    def _read(self, query: sa.Executable) -> list[SealedExam]:
        return [_EXAM.validate_python(row._asdict()) for row in self.db.execute(query)]


_EXAM = TypeAdapter(SealedExam)
