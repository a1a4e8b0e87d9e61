"""The mended answers of packs. Each list is whole, replaces the one before, and is kept."""

from collections.abc import Sequence

import sqlalchemy as sa

from prism_core.evidence import Correction
from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables
from prism_resources.store.schema import corrections, run_metrics, runs


class Corrections(Tables):
    def add(self, pack_digest: str, mended: Sequence[Correction]) -> None:
        document = [each.model_dump() for each in mended]
        self.db.execute(
            corrections.insert().values(
                pack_digest=pack_digest, correction=document, made_at_ms=now_ms()
            )
        )

    def in_force(self, pack_digest: str | None) -> int | None:
        """The id of the pack's latest list. None if it was never corrected."""
        latest = sa.select(sa.func.max(corrections.c.id))
        found: int | None = self.db.scalar(latest.where(corrections.c.pack_digest == pack_digest))
        return found

    def get(self, list_id: int | None) -> list[Correction]:
        found = self.db.scalar(
            sa.select(corrections.c.correction).where(corrections.c.id == list_id)
        )
        return [Correction.model_validate(each) for each in found or ()]

    def to_regrade(self, pack_digest: str | None = None) -> list[str]:
        """Submissions, on one pack or on any, last graded before its latest list was made."""
        latest = (
            sa.select(corrections.c.pack_digest, sa.func.max(corrections.c.id).label("id"))
            .group_by(corrections.c.pack_digest)
            .subquery()
        )
        graded_with = run_metrics.c.metrics["corrections_id"].as_integer()
        query = (
            sa.select(runs.c.submission_id)
            .join(latest, latest.c.pack_digest == runs.c.pack_digest)
            .join(run_metrics)
            .where(runs.c.state == "harvested", graded_with.is_distinct_from(latest.c.id))
        )
        if pack_digest is not None:
            query = query.where(runs.c.pack_digest == pack_digest)
        return list(self.db.scalars(query.order_by(runs.c.id)))
