"""Re-runs: a champion's kept checkpoint, examined again on another slice."""

from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from prism_core.submission import Json
from prism_resources.store.rows import Tables
from prism_resources.store.schema import reruns

UNFINISHED = ("opened", "examining")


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
        return next(iter(self._where(reruns.c.state.in_(UNFINISHED))), None)

    def _where(self, condition: sa.ColumnElement[bool]) -> list[Rerun]:
        query = reruns.select().where(condition).order_by(reruns.c.id)
        return [Rerun(**row._asdict()) for row in self.db.execute(query)]
