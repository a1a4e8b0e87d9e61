"""Stores the jobs of the audit compute: audits, and the champion's re-runs on later slices.

The third kind, an exam on the sealed text, is in `sealed.py`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeVar

import sqlalchemy as sa
from pydantic import TypeAdapter

from eval_packs import Metric
from prism_core.audit import AuditReport
from prism_core.lifecycle import Status
from prism_core.record import Record
from prism_core.review import Verdict
from prism_resources.clock import now_ms
from prism_resources.runs import PodContact
from prism_resources.store.rows import Tables, storable
from prism_resources.store.schema import audits, reruns, submissions, verdicts
from prism_resources.store.stamps import Stamps
from prism_resources.store.submissions import OWNER

AuditState = Literal["opened", "booting", "examining", "passed", "failed", "faulted"]
"""`failed` is a verdict on the miner. `faulted` means that the attempt broke and is repeated."""
ExamState = Literal["opened", "booting", "examining", "done", "failed"]
"""The state of a job that only examines: a re-run, or an exam on the sealed text."""
RerunVerdict = Literal["Holds", "Regressed"]
UNFINISHED = ("opened", "booting", "examining")


class AuditProgress(Record):
    step: int
    """How many of the audit's steps have ended."""


class AttemptFault(Record):
    """Why an attempt at a job broke."""

    error: str
    is_own: bool = False
    """Whether the miner's model caused it, and not the operator's side."""


class AuditOutcome(Record):
    score_before: int | None
    score: int | None
    review: Verdict
    """The reviewer's verdict as it was before the audit."""
    report: AuditReport


AuditResult = AuditProgress | AttemptFault | AuditOutcome


@dataclass(frozen=True, kw_only=True)
class AuditJob(PodContact):
    """One attempt at some work on the audit compute. `examining` means that its pod is at work."""

    table: ClassVar[sa.Table]
    kind: ClassVar[str]
    id: int
    submission_id: str
    state: str
    ended_at_ms: int | None

    @property
    def pod_id(self) -> str:
        return f"prism-{self.submission_id[:12]}-{self.kind}-{self.id}"


Job = TypeVar("Job", bound=AuditJob)


def unfinished_job(
    db: sa.Connection, table: sa.Table, read: Callable[[sa.Executable], list[Job]]
) -> Job | None:
    """Returns the table's unfinished job. Sensors ask at every tick, so it is remembered."""

    def find() -> Job | None:
        return next(iter(read(table.select().where(table.c.state.in_(UNFINISHED)))), None)

    return Stamps.of(db).remembered(("unfinished", table.name), find)


@dataclass(frozen=True, kw_only=True)
class Audit(AuditJob):
    table, kind = audits, "audit"
    run_id: int
    retrain: bool
    state: AuditState
    result: AuditResult
    started_at_ms: int

    @property
    def step(self) -> int:
        assert isinstance(self.result, AuditProgress), "only an unfinished audit is at a step"
        return self.result.step

    @property
    def fault(self) -> AttemptFault | None:
        return self.result if isinstance(self.result, AttemptFault) else None

    @property
    def outcome(self) -> AuditOutcome | None:
        return self.result if isinstance(self.result, AuditOutcome) else None


class Audits(Tables):
    def open(self, submission_id: str, run_id: int, *, retrain: bool) -> Audit:
        row = {"submission_id": submission_id, "run_id": run_id, "retrain": retrain}
        row |= {"state": "opened", "result": AuditProgress(step=0).model_dump()}
        insert = audits.insert().values(**row, started_at_ms=now_ms())
        return self._read(insert.returning(audits))[0]

    def update(self, audit_id: int, state: AuditState, result: AuditResult) -> Audit:
        """Records the audit's new state, and resets the timeouts for its next job on a pod."""
        update = audits.update().values(
            state=state,
            result=storable(result.model_dump(mode="json")),
            ended_at_ms=None if state in UNFINISHED else now_ms(),
            **vars(PodContact()),
        )
        return self._read(update.filter_by(id=audit_id).returning(audits))[0]

    def note(self, job: AuditJob, contact: PodContact, state: str | None = None) -> None:
        """Records what the polls of any kind of job have shown, and its state if that is new."""
        self._update(job.table.c.id, job.id, **vars(contact), state=state or job.table.c.state)

    def last_turns(self) -> dict[str, int]:
        """Returns the id of each coldkey's latest audit."""
        query = (
            sa.select(OWNER, sa.func.max(audits.c.id))
            .join_from(submissions, audits)
            .group_by(OWNER)
        )
        return Stamps.of(self.db).remembered("turns", lambda: dict(self.db.execute(query).all()))

    def last_failed(self) -> bool:
        query = sa.select(audits.c.state).order_by(audits.c.id.desc()).limit(1)
        return self._value(query) == "failed"

    def of(self, submission_id: str) -> list[Audit]:
        return self._read(audits.select().filter_by(submission_id=submission_id).order_by("id"))

    def unfinished(self) -> Audit | None:
        return unfinished_job(self.db, audits, self._read)

    def shown_waits(self) -> dict[str, str]:
        """Returns the reason that each scored submission shows for waiting, where it shows one."""
        row = submissions.c
        query = sa.select(row.id, row.waiting_for).where(row.waiting_for.is_not(None))
        query = query.where(row.status == Status.TERMINATED)
        return Stamps.of(self.db).remembered("waits", lambda: dict(self.db.execute(query).all()))

    def overrule(self, run_id: int, verdict: Verdict) -> None:
        """Replaces the reviewer's verdict on a run with the audit's."""
        self._update(verdicts.c.run_id, run_id, verdict=verdict.model_dump(mode="json"))

    def _read(self, query: sa.Executable) -> list[Audit]:
        return [_AUDIT.validate_python(row._asdict()) for row in self.db.execute(query)]


@dataclass(frozen=True, kw_only=True)
class Rerun(AuditJob):
    table, kind = reruns, "rerun"
    round: int
    pack_digest: str
    state: ExamState
    metrics: dict[str, Metric] | None
    verdict: RerunVerdict | None
    fault: AttemptFault | None


class Reruns(Tables):
    def open(self, submission_id: str, round: int, pack_digest: str) -> Rerun:
        row = {"submission_id": submission_id, "round": round, "pack_digest": pack_digest}
        return self._read(reruns.insert().values(**row, state="opened").returning(reruns))[0]

    def fail(self, rerun_id: int, fault: AttemptFault) -> Rerun:
        document = storable(fault.model_dump())
        return self._change(rerun_id, state="failed", fault=document, ended_at_ms=now_ms())

    def finish(self, rerun_id: int, metrics: Mapping[str, Metric], verdict: RerunVerdict) -> Rerun:
        document = {key: metric.model_dump() for key, metric in metrics.items()}
        ended = {"state": "done", "ended_at_ms": now_ms()}
        return self._change(rerun_id, **ended, metrics=document, verdict=verdict)

    def of(self, submission_id: str) -> list[Rerun]:
        return self._read(reruns.select().filter_by(submission_id=submission_id).order_by("id"))

    def unfinished(self) -> Rerun | None:
        return unfinished_job(self.db, reruns, self._read)

    def _change(self, rerun_id: int, **columns: object) -> Rerun:
        update = reruns.update().filter_by(id=rerun_id).values(columns)
        return self._read(update.returning(reruns))[0]

    def _read(self, query: sa.Executable) -> list[Rerun]:
        return [_RERUN.validate_python(row._asdict()) for row in self.db.execute(query)]


_AUDIT, _RERUN = TypeAdapter(Audit), TypeAdapter(Rerun)
