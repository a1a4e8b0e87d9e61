"""Stores the rounds with their seeds, the eval packs in use, and corrections to their answers."""

import dataclasses
from collections.abc import Sequence

import sqlalchemy as sa

from prism_core.errors import OperatorFault
from prism_core.evidence import Correction
from prism_core.rounds import Round
from prism_resources.clock import now_ms
from prism_resources.store.audits import UNFINISHED
from prism_resources.store.rows import Tables
from prism_resources.store.runs import IS_LATEST
from prism_resources.store.schema import (
    corrections,
    packs,
    reruns,
    rounds,
    run_metrics,
    runs,
)


class Rounds(Tables):
    def add(self, round: Round) -> None:
        self._insert(rounds, **dataclasses.asdict(round))

    def get(self, number: int) -> Round:
        return Round(**self.db.execute(rounds.select().filter_by(number=number)).one()._asdict())

    def newest(self, limit: int, *, offset: int = 0) -> list[Round]:
        query = rounds.select().order_by(rounds.c.number.desc()).limit(limit).offset(offset)
        return [Round(**row._asdict()) for row in self.db.execute(query)]

    def current(self) -> Round:
        """Returns the newest round.

        Bind a run to the round in the same write transaction. Once that transaction has ended, the
        round may close and have its seed revealed.
        """
        if not (newest := self.newest(1)):
            raise OperatorFault("no round is open yet, because the chain has not been read")
        return newest[0]

    def of_epoch(self, epoch: int) -> Round | None:
        query = rounds.select().where(rounds.c.first_epoch <= epoch, rounds.c.last_epoch >= epoch)
        row = self.db.execute(query.order_by(rounds.c.number.desc()).limit(1)).first()
        return None if row is None else Round(**row._asdict())

    def has_closed_secret_round(self) -> bool:
        """Returns whether any round before the current one is still unrevealed."""
        secret = sa.select(sa.func.count()).where(rounds.c.revealed_at_ms.is_(None))
        return self.db.execute(secret).scalar_one() > 1

    def finished(self) -> list[int]:
        """Returns the unrevealed, closed rounds whose seed no run or re-run still needs."""
        in_use: sa.ColumnElement[bool] = sa.exists().where(
            runs.c.state.in_(("training", "examining")),
            (runs.c.launch_round == rounds.c.number) | (runs.c.round == rounds.c.number),
        )
        in_use |= sa.exists().where(
            reruns.c.state.in_(UNFINISHED),
            reruns.c.round == rounds.c.number,
        )
        query = sa.select(rounds.c.number).where(
            rounds.c.revealed_at_ms.is_(None), rounds.c.number < self.current().number, ~in_use
        )
        return list(self.db.scalars(query.order_by(rounds.c.number)))

    def reveal(self, number: int) -> None:
        self._update(rounds.c.number, number, revealed_at_ms=now_ms())

    def adopt_pack(
        self, digest: str, tier: str, round: int | None = None, run_id: int | None = None
    ) -> None:
        """Puts a pack to use: for one run, for the round whose seed drew it, or else for any."""
        if self.current_pack(tier, round, run_id) != digest:
            used_by = {"round": round, "run_id": run_id}
            self._insert(packs, digest=digest, tier=tier, **used_by, adopted_at_ms=now_ms())

    def current_pack(
        self, tier: str, round: int | None = None, run_id: int | None = None
    ) -> str | None:
        query = sa.select(packs.c.digest).filter_by(tier=tier, round=round, run_id=run_id)
        return self._value(query.order_by(packs.c.id.desc()).limit(1))

    def shared_packs(self) -> list[str]:
        """Returns the digest of each pack that was not drawn for one run, as they were adopted."""
        query = sa.select(packs.c.digest).filter_by(run_id=None).order_by(packs.c.id)
        return list(self.db.scalars(query))

    def pack_is_private(self, digest: str) -> bool:
        return self._exists(packs.c.digest == digest, packs.c.tier == "private")

    def pack_serves(self, digest: str, round: int) -> bool:
        serves = packs.c.round.is_(None) | (packs.c.round == round)
        return self._exists(packs.c.digest == digest, serves)


class Corrections(Tables):
    """Lists of corrected answers. Only a pack's latest list applies, but all are kept."""

    def add(self, pack_digest: str, mended: Sequence[Correction]) -> None:
        document = [each.model_dump() for each in mended]
        self._insert(corrections, pack_digest=pack_digest, correction=document, made_at_ms=now_ms())

    def in_force(self, pack_digest: str | None) -> int | None:
        """Returns the id of the pack's latest list, or None if the pack was never corrected."""
        latest = sa.select(sa.func.max(corrections.c.id))
        return self._value(latest.where(corrections.c.pack_digest == pack_digest))

    def of_pack(self, pack_digest: str | None) -> list[int]:
        """Returns the ids of all of a pack's lists, oldest first."""
        query = sa.select(corrections.c.id).filter_by(pack_digest=pack_digest)
        return list(self.db.scalars(query.order_by(corrections.c.id)))

    def get(self, list_id: int | None) -> list[Correction]:
        found = self._value(sa.select(corrections.c.correction).filter_by(id=list_id))
        return [Correction.model_validate(each) for each in found or ()]

    def to_regrade(self, pack_digest: str | None = None) -> list[str]:
        """Returns the submissions that were last graded without their pack's latest list."""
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
            .where(
                runs.c.state == "harvested", IS_LATEST, graded_with.is_distinct_from(latest.c.id)
            )
        )
        if pack_digest is not None:
            query = query.where(runs.c.pack_digest == pack_digest)
        return list(self.db.scalars(query.order_by(runs.c.id)))
