"""Stores each architecture with the submission that brought it first."""

from dataclasses import dataclass

import sqlalchemy as sa

from prism_resources.store.rows import Tables
from prism_resources.store.schema import architectures, scores, submissions
from prism_resources.store.submissions import IS_CURRENT_SCORE


@dataclass(frozen=True)
class Architecture:
    arch_id: str
    owner_hotkey: str
    arch_digest: str
    source_submission: str
    best_bpb: float | None
    """The lowest among its submissions that have a score above zero."""
    created_at_ms: int
    """When its source was submitted."""


class Architectures(Tables):
    def register(self, digest: str, submission_id: str) -> str:
        """Registers an architecture, unless an earlier submission has, and returns its id."""
        arch_id = f"arch_{digest[:16]}"
        if not self._exists(architectures.c.arch_id == arch_id):
            self._insert(architectures, arch_id=arch_id, digest=digest, submission_id=submission_id)
        return arch_id

    def owners(self) -> dict[str, str]:
        """Returns the owner's hotkey for each architecture id."""
        query = sa.select(architectures.c.arch_id, submissions.c.miner_hotkey).join(submissions)
        return dict(self.db.execute(query).all())

    def digest(self, arch_id: str) -> str | None:
        return self._value(sa.select(architectures.c.digest).filter_by(arch_id=arch_id))

    def newest(self, limit: int, *, offset: int = 0) -> list[Architecture]:
        # A subquery, not a join, so that SQLite walks the index by time and stops at the limit.
        own = sa.select(architectures.c.digest).where(
            architectures.c.arch_id == submissions.c.arch_id,
            architectures.c.submission_id == submissions.c.id,
        )
        query = sa.select(
            submissions.c.arch_id,
            submissions.c.miner_hotkey.label("owner_hotkey"),
            own.scalar_subquery().label("arch_digest"),
            submissions.c.id.label("source_submission"),
            submissions.c.created_at_ms,
        ).where(own.exists())
        query = query.order_by(submissions.c.created_at_ms.desc(), submissions.c.id)
        rows = self.db.execute(query.limit(limit).offset(offset)).all()
        lowest = (
            sa.select(submissions.c.arch_id, sa.func.min(submissions.c.bpb))
            .join(scores, IS_CURRENT_SCORE)
            .where(submissions.c.arch_id.in_([row.arch_id for row in rows]), scores.c.score > 0)
            .group_by(submissions.c.arch_id)
        )
        best = dict(self.db.execute(lowest).all())
        return [Architecture(**row._asdict(), best_bpb=best.get(row.arch_id)) for row in rows]
