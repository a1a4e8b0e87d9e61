"""Architectures, each with the submission that brought it first."""

from dataclasses import dataclass

import sqlalchemy as sa

from prism_resources.store.rows import Tables
from prism_resources.store.schema import architectures, scores, submissions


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
        """Returns the architecture's id. An earlier registration stands."""
        arch_id = f"arch_{digest[:16]}"
        if not self.db.execute(architectures.select().filter_by(arch_id=arch_id)).first():
            row = {"arch_id": arch_id, "digest": digest, "submission_id": submission_id}
            self.db.execute(architectures.insert().values(row))
        return arch_id

    def owners(self) -> dict[str, str]:
        """The owner's hotkey, by architecture."""
        query = sa.select(architectures.c.arch_id, submissions.c.miner_hotkey).join(
            submissions, submissions.c.id == architectures.c.submission_id
        )
        return dict(self.db.execute(query).all())

    def digest(self, arch_id: str) -> str | None:
        query = sa.select(architectures.c.digest).filter_by(arch_id=arch_id)
        found: str | None = self.db.scalar(query)
        return found

    def newest(self, limit: int, *, offset: int = 0) -> list[Architecture]:
        # A subquery, not a join, so that SQLite walks the index by time and stops at the limit.
        own = sa.select(architectures.c.digest).where(
            architectures.c.arch_id == submissions.c.arch_id,
            architectures.c.submission_id == submissions.c.id,
        )
        query = sa.select(submissions, own.scalar_subquery().label("digest")).where(own.exists())
        query = query.order_by(submissions.c.created_at_ms.desc(), submissions.c.id)
        rows = self.db.execute(query.limit(limit).offset(offset)).all()
        lowest = (
            sa.select(submissions.c.arch_id, sa.func.min(submissions.c.bpb))
            .join(scores, scores.c.id == submissions.c.score_id)
            .where(submissions.c.arch_id.in_([row.arch_id for row in rows]), scores.c.score > 0)
            .group_by(submissions.c.arch_id)
        )
        best = dict(self.db.execute(lowest).all())
        return [
            Architecture(
                arch_id=row.arch_id,
                owner_hotkey=row.miner_hotkey,
                arch_digest=row.digest,
                source_submission=row.id,
                best_bpb=best.get(row.arch_id),
                created_at_ms=row.created_at_ms,
            )
            for row in rows
        ]
