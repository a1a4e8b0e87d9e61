"""Stores the jobs of the audit compute: audits, and the champion's re-runs on later slices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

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

AuditState = Literal["opened", "examining", "passed", "failed", "faulted"]
"""`failed` is a verdict on the miner. `faulted` means that the attempt broke and is repeated."""
RerunVerdict = Literal["Holds", "Regressed"]
UNFINISHED = ("opened", "examining")


class AuditProgress(Record):
    step: int
    """How many of the audit's steps have ended."""


class AttemptFault(Record):
    """Why an attempt at an audit or a re-run broke."""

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
class Audit(PodContact):
    id: int
    submission_id: str
    run_id: int
    retrain: bool
    state: AuditState
    result: AuditResult
    started_at_ms: int
    ended_at_ms: int | None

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

    def pod_id(self, model: str) -> str:
        return f"prism-audit-{self.id}-{model}"

    @property
    def pod_ids(self) -> list[str]:
        """The ids of the audit's pods, one for each model that it examines."""
        models = ("checkpoint", "untrained", *(["retrained"] if self.retrain else []))
        return [self.pod_id(model) for model in models]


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

    def note_contact(self, audit_id: int, contact: PodContact) -> None:
        self._update(audits.c.id, audit_id, **vars(contact))

    def of(self, submission_id: str) -> list[Audit]:
        return self._read(audits.select().filter_by(submission_id=submission_id).order_by("id"))

    def unfinished(self) -> Audit | None:
        return next(iter(self._read(audits.select().where(audits.c.state.in_(UNFINISHED)))), None)

    def shown_waits(self) -> dict[str, str]:
        """Returns the reason that each scored submission shows for waiting, where it shows one."""
        row = submissions.c
        query = sa.select(row.id, row.waiting_for).where(row.waiting_for.is_not(None))
        return dict(self.db.execute(query.where(row.status == Status.TERMINATED)).all())

    def overrule(self, run_id: int, verdict: Verdict) -> None:
        """Replaces the reviewer's verdict on a run with the audit's."""
        self._update(verdicts.c.run_id, run_id, verdict=verdict.model_dump(mode="json"))

    def _read(self, query: sa.Executable) -> list[Audit]:
        return [_AUDIT.validate_python(row._asdict()) for row in self.db.execute(query)]


@dataclass(frozen=True, kw_only=True)
class Rerun(PodContact):
    id: int
    submission_id: str
    round: int
    pack_digest: str
    state: Literal["opened", "examining", "done", "failed"]
    metrics: dict[str, Metric] | None
    verdict: RerunVerdict | None
    fault: AttemptFault | None
    ended_at_ms: int | None

    @property
    def pod_id(self) -> str:
        return f"prism-rerun-{self.id}"


class Reruns(Tables):
    def open(self, submission_id: str, round: int, pack_digest: str) -> Rerun:
        row = {"submission_id": submission_id, "round": round, "pack_digest": pack_digest}
        return self._read(reruns.insert().values(**row, state="opened").returning(reruns))[0]

    def start(self, rerun_id: int) -> Rerun:
        return self._change(rerun_id, state="examining")

    def note_contact(self, rerun_id: int, contact: PodContact) -> None:
        self._change(rerun_id, **vars(contact))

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
        return next(iter(self._read(reruns.select().where(reruns.c.state.in_(UNFINISHED)))), None)

    def _change(self, rerun_id: int, **columns: object) -> Rerun:
        update = reruns.update().filter_by(id=rerun_id).values(columns)
        return self._read(update.returning(reruns))[0]

    def _read(self, query: sa.Executable) -> list[Rerun]:
        return [_RERUN.validate_python(row._asdict()) for row in self.db.execute(query)]


_AUDIT, _RERUN = TypeAdapter(Audit), TypeAdapter(Rerun)
