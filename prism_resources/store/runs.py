"""Stores runs, their metrics and verdicts, and the last log lines of each submission's pods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict, Unpack

import sqlalchemy as sa

from eval_packs import Battery
from eval_packs.grading.run_metrics import RunMetrics
from harness.protocol.order import Order
from prism_core.payer import Backend
from prism_core.review import Verdict
from prism_core.submission import Json, Rental
from prism_resources.clock import now_ms
from prism_resources.runs import PhaseResult, PodContact, Run, RunState
from prism_resources.store.rows import Row, Tables, storable
from prism_resources.store.schema import log_lines, run_metrics, runs, verdicts

KEPT_LINES = 400


def _counts(run: sa.FromClause) -> sa.ColumnElement[bool]:
    """A verification replaces the run that it checks only once it has brought a result."""
    return run.c.audit_id.is_(None) | (run.c.state == "harvested")


_later = runs.alias()
IS_LATEST = _counts(runs) & ~sa.exists().where(
    _later.c.submission_id == runs.c.submission_id, _later.c.id > runs.c.id, _counts(_later)
)


class RunChanges(TypedDict, total=False):
    """The fields of `Run` that a service may set."""

    state: RunState
    order: Order
    launch_round: int
    terms_id: int | None
    checkpoint_sha256: str
    round: int
    pack_digest: str
    battery: Battery
    not_before_ms: int
    phase_result: PhaseResult | None
    contact: PodContact
    log_lines: int
    rental: Rental | None
    cost_usd: float | None
    released_at_ms: int


class Runs(Tables):
    def open(
        self,
        submission_id: str,
        *,
        backend: Backend,
        launch_round: int,
        order: str = "",
        payer: str = "operator",
        audit_id: int | None = None,
    ) -> Run:
        insert = runs.insert().values(
            submission_id=submission_id,
            backend=backend,
            payer=payer,
            audit_id=audit_id,
            state="renting",
            order=order,
            launch_round=launch_round,
            not_before_ms=0,
            log_lines=0,
            started_at_ms=now_ms(),
        )
        return _run(self.db.execute(insert.returning(runs)).one())

    def latest(self, submission_id: str) -> Run | None:
        """Returns the run that the submission's state and score rest on."""
        query = runs.select().where(runs.c.submission_id == submission_id, _counts(runs))
        row = self.db.execute(query.order_by(runs.c.id.desc()).limit(1)).first()
        return None if row is None else _run(row)

    def get(self, run_id: int) -> Run:
        return _run(self.db.execute(runs.select().filter_by(id=run_id)).one())

    def of(self, submission_id: str) -> list[Run]:
        query = runs.select().filter_by(submission_id=submission_id).order_by(runs.c.id)
        return [_run(row) for row in self.db.execute(query)]

    def unreleased(self) -> list[Run]:
        """Returns the runs whose pod may still exist. A verification's pod is its audit's care."""
        query = runs.select().filter_by(released_at_ms=None, audit_id=None).order_by(runs.c.id)
        return [_run(row) for row in self.db.execute(query)]

    def of_audit(self, audit_id: int) -> Run | None:
        row = self.db.execute(runs.select().filter_by(audit_id=audit_id)).first()
        return None if row is None else _run(row)

    def update(self, run_id: int, **changes: Unpack[RunChanges]) -> Run:
        if "state" in changes:  # the polls so far were about the previous job
            changes = {"phase_result": None, "contact": PodContact(), "not_before_ms": 0, **changes}
        columns: Json = {**changes}
        if contact := columns.pop("contact", None):
            columns |= vars(contact)
        if order := changes.get("order"):
            columns["order"] = order.model_dump_json()
        for name in ("rental", "battery"):
            if record := columns.get(name):
                columns[name] = record.model_dump(mode="json")
        update = runs.update().where(runs.c.id == run_id).values(columns)
        return _run(self.db.execute(update.returning(runs)).one())

    def metrics(self, run_id: int) -> RunMetrics | None:
        document = self.metrics_json(run_id)
        return None if document is None else RunMetrics.model_validate(document)

    def metrics_json(self, run_id: int) -> Json | None:
        """Returns the metrics exactly as they are stored, for serving and hashing."""
        return self._value(sa.select(run_metrics.c.metrics).filter_by(run_id=run_id))

    def eval_tier(self, run_id: int) -> str | None:
        """Returns the tier in a run's metrics, without loading the rest of them."""
        tier = run_metrics.c.metrics["eval_tier"].as_string()
        return self._value(sa.select(tier).where(run_metrics.c.run_id == run_id))

    def save_metrics(self, run_id: int, metrics: RunMetrics) -> None:
        self.db.execute(run_metrics.delete().where(run_metrics.c.run_id == run_id))
        self._insert(run_metrics, run_id=run_id, metrics=metrics.to_json())

    def verdict(self, submission_id: str, run_id: int | None) -> Verdict | None:
        """Returns the verdict on a run or, for None, that of the screening before any run."""
        query = sa.select(verdicts.c.verdict).filter_by(submission_id=submission_id, run_id=run_id)
        return None if (found := self._value(query)) is None else Verdict.model_validate(found)

    def save_verdict(self, submission_id: str, run_id: int | None, verdict: Verdict) -> None:
        document = verdict.model_dump(mode="json")
        self._insert(verdicts, submission_id=submission_id, run_id=run_id, verdict=document)


def _run(row: Row) -> Run:
    fields = row._asdict()
    fields["order_json"] = fields.pop("order")
    fields["rental"] = row.rental and Rental.model_validate(row.rental)
    fields["battery"] = row.battery and Battery.model_validate(row.battery)
    return Run(**fields)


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
