"""Audits: a run's parked checkpoint, sitting its exam again on the operator's own compute.

Re-runs: a champion's kept checkpoint, examined again on another slice.
"""

from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from prism_core.lifecycle import Status
from prism_core.review import Verdict
from prism_core.submission import Json
from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables, storable
from prism_resources.store.schema import audits, reruns, submissions, verdicts

State = Literal["opened", "examining", "passed", "failed", "faulted"]
"""`failed` is a verdict on the miner. `faulted` is none: the attempt broke, and another follows."""
UNFINISHED = ("opened", "examining")
AWAITS_AUDIT = (submissions.c.status == Status.TERMINATED) & submissions.c.waiting_for.is_not(None)
"""A scored submission has nothing else to wait for."""


@dataclass(frozen=True, kw_only=True)
class Audit:
    id: int
    submission_id: str
    run_id: int
    retrain: bool
    state: State
    result: Json
    """Its `step` while unfinished, its `error` if it broke, and otherwise its `report`."""
    started_at_ms: int
    ended_at_ms: int | None

    def pod_id(self, part: str) -> str:
        return f"prism-audit-{self.id}-{part}"


class Audits(Tables):
    def open(self, submission_id: str, run_id: int, *, retrain: bool) -> Audit:
        row = {"submission_id": submission_id, "run_id": run_id, "retrain": retrain}
        insert = audits.insert().values(
            **row, state="opened", result={"step": 0}, started_at_ms=now_ms()
        )
        return Audit(**self.db.execute(insert.returning(audits)).one()._asdict())

    def update(self, audit_id: int, state: State, result: Json) -> Audit:
        ended_at_ms = None if state in UNFINISHED else now_ms()
        update = audits.update().filter_by(id=audit_id).returning(audits)
        update = update.values(state=state, result=storable(result), ended_at_ms=ended_at_ms)
        return Audit(**self.db.execute(update).one()._asdict())

    def of(self, submission_id: str) -> list[Audit]:
        return self._where(audits.c.submission_id == submission_id)

    def unfinished(self) -> Audit | None:
        return next(iter(self._where(audits.c.state.in_(UNFINISHED))), None)

    def waits(self) -> dict[str, str]:
        """The reason shown, for each score that waits for its audit."""
        query = sa.select(submissions.c.id, submissions.c.waiting_for).where(AWAITS_AUDIT)
        return dict(self.db.execute(query).all())

    def overrule(self, run_id: int, verdict: Verdict) -> None:
        update = verdicts.update().filter_by(run_id=run_id)
        self.db.execute(update.values(verdict=verdict.model_dump(mode="json")))

    def _where(self, condition: sa.ColumnElement[bool]) -> list[Audit]:
        query = audits.select().where(condition).order_by(audits.c.id)
        return [Audit(**row._asdict()) for row in self.db.execute(query)]


RERUNNING = ("opened", "examining")


@dataclass(frozen=True, kw_only=True)
class Rerun:
    id: int
    submission_id: str
    round: int
    pack_digest: str
    state: Literal["opened", "examining", "done", "failed"]
    metrics: Json | None
    """By key, as in a run's `battery.metrics`."""
    verdict: Literal["Holds", "Regressed"] | None

    @property
    def pod_id(self) -> str:
        return f"prism-rerun-{self.id}"


class Reruns(Tables):
    def open(self, submission_id: str, round: int, pack_digest: str) -> Rerun:
        row = {"submission_id": submission_id, "round": round, "pack_digest": pack_digest}
        insert = reruns.insert().values(**row, state="opened").returning(reruns)
        return Rerun(**self.db.execute(insert).one()._asdict())

    def update(self, rerun_id: int, **columns: object) -> Rerun:
        update = reruns.update().filter_by(id=rerun_id).values(**columns).returning(reruns)
        return Rerun(**self.db.execute(update).one()._asdict())

    def of(self, submission_id: str) -> list[Rerun]:
        return self._where(reruns.c.submission_id == submission_id)

    def unfinished(self) -> Rerun | None:
        return next(iter(self._where(reruns.c.state.in_(RERUNNING))), None)

    def _where(self, condition: sa.ColumnElement[bool]) -> list[Rerun]:
        query = reruns.select().where(condition).order_by(reruns.c.id)
        return [Rerun(**row._asdict()) for row in self.db.execute(query)]
