"""Stores the calibrated anchor sets, and the measurements of seed variance."""

import hashlib
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from prism_core.emission.variance import SeedVariance
from prism_core.scoring.anchors import AnchorSet
from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables
from prism_resources.store.schema import anchor_sets, seed_variance


@dataclass(frozen=True, kw_only=True)
class AnchorEntry:
    """An anchor set's bytes, and whether it has been pre-registered and activated."""

    version: int
    content: bytes
    sha256: str
    """The hash that was recorded when the set was made. Pre-registration commits to this hash."""
    is_placeholder: bool = False
    preregistered_at_ms: int | None = None
    activated_at_ms: int | None = None
    notes: str | None = None

    @property
    def is_intact(self) -> bool:
        return hashlib.sha256(self.content).hexdigest() == self.sha256

    @property
    def status(self) -> Literal["placeholder", "calibrated", "preregistered", "activated"]:
        if self.is_placeholder:
            return "placeholder"
        if self.preregistered_at_ms is None:
            return "calibrated"
        if self.activated_at_ms is None or self.activated_at_ms < self.preregistered_at_ms:
            return "preregistered"
        return "activated"


@dataclass(frozen=True)
class MeasuredVariance:
    variance: SeedVariance
    measured_at_ms: int


class Anchors(Tables):
    def add(self, anchors: AnchorSet) -> None:
        self._insert(
            anchor_sets, version=anchors.version, content=anchors.content, sha256=anchors.sha256
        )

    def calibrated(self) -> list[AnchorEntry]:
        rows = self.db.execute(anchor_sets.select().order_by(anchor_sets.c.version))
        return [AnchorEntry(**row._asdict()) for row in rows]

    def preregister(self, version: int, notes: str | None) -> None:
        self._update(anchor_sets.c.version, version, preregistered_at_ms=now_ms(), notes=notes)

    def activate(self, version: int) -> None:
        self._update(anchor_sets.c.version, version, activated_at_ms=now_ms())

    def last_activated(self) -> int | None:
        at_ms, version = anchor_sets.c.activated_at_ms, anchor_sets.c.version
        query = sa.select(version).where(at_ms.is_not(None)).order_by(at_ms.desc(), version.desc())
        return self._value(query.limit(1))

    def add_variance(self, competition_id: str, variance: SeedVariance) -> None:
        row = {"competition_id": competition_id, "measurement": variance.model_dump(mode="json")}
        self._insert(seed_variance, **row, measured_at_ms=now_ms())

    def variance(self, competition_id: str) -> MeasuredVariance | None:
        """Returns the competition's newest measurement of seed variance."""
        query = seed_variance.select().where(seed_variance.c.competition_id == competition_id)
        row = self.db.execute(query.order_by(seed_variance.c.id.desc()).limit(1)).first()
        if row is None:
            return None
        return MeasuredVariance(SeedVariance.model_validate(row.measurement), row.measured_at_ms)
