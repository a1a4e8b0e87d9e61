"""Stores Zone B, the reports that miners make about their own runs. No score depends on them."""

from collections.abc import Collection

import sqlalchemy as sa

from prism_core.record import Record
from prism_core.zone_b import Envelope, Reason, Scalar, Series, Verdict
from prism_resources.store.rows import Tables
from prism_resources.store.schema import zone_b_reports as reports
from prism_resources.store.schema import zone_b_values as values

BELIEVED = values.c.verdict != "quarantined"


class StoredReport(Record):
    seq: int
    schema_version: str
    prev_hash: str
    report_hash: str
    verdict: Verdict
    verdict_reasons: list[Reason]
    payload: Envelope
    created_at: int
    """Unix milliseconds."""


class ZoneB(Tables):
    def reports(
        self, submission_id: str, limit: int | None = None, offset: int = 0
    ) -> list[StoredReport]:
        query = reports.select().filter_by(submission_id=submission_id).order_by(reports.c.seq)
        query = query.limit(limit).offset(offset)
        rows = self.db.execute(query.add_columns(reports.c.created_at_ms.label("created_at")))
        return [StoredReport.model_validate(row, from_attributes=True) for row in rows]

    def hashes(self, submission_id: str) -> list[str]:
        query = sa.select(reports.c.report_hash).filter_by(submission_id=submission_id)
        return list(self.db.scalars(query.order_by(reports.c.seq)))

    def append(self, submission_id: str, report: StoredReport) -> None:
        """Adds a report. Its values replace the submission's earlier values of the same names."""
        row = report.model_dump(exclude={"created_at"})
        self._insert(reports, submission_id=submission_id, created_at_ms=report.created_at, **row)
        metrics = report.payload.metrics
        self.db.execute(
            values.delete().filter_by(submission_id=submission_id).where(values.c.name.in_(metrics))
        )
        rows = [
            {
                "submission_id": submission_id,
                "name": name,
                "value": metric.value if isinstance(metric, Scalar) else None,
                "series_sha256": metric.sha256 if isinstance(metric, Series) else None,
                "verdict": report.verdict,
            }
            for name, metric in metrics.items()
        ]
        if rows:
            self.db.execute(values.insert(), rows)

    def cohorts(self, names: Collection[str], *, but: str) -> dict[str, list[float]]:
        """Returns the unquarantined scalars that submissions other than `but` gave these names."""
        query = sa.select(values.c.name, values.c.value).where(
            values.c.name.in_(names),
            values.c.value.is_not(None),
            values.c.submission_id != but,
            BELIEVED,
        )
        found: dict[str, list[float]] = {}
        for name, value in self.db.execute(query):
            found.setdefault(name, []).append(value)
        return found

    def series_owners(self, digests: Collection[str], *, but: str) -> dict[str, str]:
        """Returns another submission that sent each series, by the series' digest.

        A series that `but` sent first is left out, so that a copier cannot taint the original.
        """
        query = sa.select(values.c.series_sha256, values.c.submission_id).where(
            values.c.series_sha256.in_(digests)
        )
        own = set(self.db.scalars(query.where(values.c.submission_id == but, BELIEVED)))
        others = self.db.execute(query.where(values.c.submission_id != but).order_by(BELIEVED))
        return {digest: owner for digest, owner in others if digest not in own}
