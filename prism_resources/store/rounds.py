"""Rounds with their seeds, and the packs that have been put to use."""

import dataclasses

import sqlalchemy as sa

from prism_core.rounds import Round
from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables
from prism_resources.store.schema import packs, rounds


class Rounds(Tables):
    def add(self, round: Round) -> None:
        self.db.execute(rounds.insert().values(dataclasses.asdict(round)))

    def get(self, number: int) -> Round:
        row = self.db.execute(rounds.select().where(rounds.c.number == number)).one()
        return Round(**row._asdict())

    def newest(self, limit: int) -> list[Round]:
        query = rounds.select().order_by(rounds.c.number.desc()).limit(limit)
        return [Round(**row._asdict()) for row in self.db.execute(query)]

    def adopt_pack(self, digest: str, tier: str) -> None:
        if self.current_pack(tier) != digest:
            self.db.execute(packs.insert().values(digest=digest, tier=tier, adopted_at_ms=now_ms()))

    def current_pack(self, tier: str) -> str | None:
        query = sa.select(packs.c.digest).where(packs.c.tier == tier).order_by(packs.c.id.desc())
        digest: str | None = self.db.scalar(query.limit(1))
        return digest
