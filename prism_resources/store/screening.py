"""Stores the copy gate's index of hashes, the reviewer's answers, and the prechecks used."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from prism_core.screening.copy_gate import Fingerprint
from prism_core.submission import Json
from prism_resources.store.rows import Tables, storable
from prism_resources.store.schema import (
    fingerprint_hashes,
    fingerprints,
    prechecks,
    reviews,
    submissions,
)

HASHES_PER_QUERY = 10_000


class EarlierSubmission(NamedTuple):
    submission_id: str
    hotkey: str
    coldkey: str | None
    created_at_ms: int
    fingerprint_id: int | None
    """None, like the fields below, until the submission is indexed under the wanted version."""
    size: int
    sha256: str


class Fingerprints(Tables):
    def earlier(self, competition_id: str, before_ms: int, version: str) -> list[EarlierSubmission]:
        """Returns the competition's submissions from before a time, oldest first."""
        row, summary = submissions.c, fingerprints.c.summary
        current = (fingerprints.c.submission_id == row.id) & (fingerprints.c.version == version)
        query = (
            sa.select(row.id, row.miner_hotkey, row.miner_coldkey, row.created_at_ms)
            .add_columns(fingerprints.c.id, summary["size"], summary["sha256"])
            .select_from(submissions.outerjoin(fingerprints, current))
            .where(row.competition_id == competition_id, row.created_at_ms < before_ms)
            .order_by(row.created_at_ms, row.id)
        )
        return [EarlierSubmission(*each) for each in self.db.execute(query)]

    def add(self, submission_id: str, version: str, fingerprint: Fingerprint) -> None:
        """Indexes a submission once. If it has an outdated entry, all outdated entries go."""
        query = sa.select(fingerprints.c.version).filter_by(submission_id=submission_id)
        if (stored := self.db.scalar(query)) == version:
            return
        if stored is not None:
            is_stale = fingerprints.c.version != version
            stale = fingerprint_hashes.c.fingerprint_id.in_(
                sa.select(fingerprints.c.id).where(is_stale)
            )
            self.db.execute(fingerprint_hashes.delete().where(stale))
            self.db.execute(fingerprints.delete().where(is_stale))
        summary = {"size": len(fingerprint.hashes), "sha256": fingerprint.sha256}
        row = {"submission_id": submission_id, "version": version, "summary": summary}
        number = self.db.scalar(fingerprints.insert().values(row).returning(fingerprints.c.id))
        if rows := [{"hash": h, "fingerprint_id": number} for h in sorted(fingerprint.hashes)]:
            self.db.execute(fingerprint_hashes.insert(), rows)

    def shared(self, hashes: Collection[int]) -> Counter[int]:
        """Counts how many of these hashes each fingerprint holds, by the fingerprint's id."""
        holder = fingerprint_hashes.c.fingerprint_id
        counts: Counter[int] = Counter()
        for among in _among(hashes):
            query = sa.select(holder, sa.func.count()).where(among).group_by(holder)
            counts.update(dict(self.db.execute(query).all()))
        return counts

    def held(self, fingerprint_id: int, hashes: Collection[int]) -> set[int]:
        """Returns those of the hashes that the fingerprint holds."""
        query = sa.select(fingerprint_hashes.c.hash).filter_by(fingerprint_id=fingerprint_id)
        return {each for among in _among(hashes) for each in self.db.scalars(query.where(among))}


def _among(hashes: Collection[int]) -> Iterator[sa.ColumnElement[bool]]:
    ordered = sorted(hashes)
    for start in range(0, len(ordered), HASHES_PER_QUERY):
        yield fingerprint_hashes.c.hash.in_(ordered[start : start + HASHES_PER_QUERY])


class Reviews(Tables):
    def answer(self, submission_id: str, step: str) -> Json | None:
        query = sa.select(reviews.c.answer).filter_by(submission_id=submission_id, step=step)
        return self._value(query)

    def save(self, submission_id: str, step: str, answer: Json) -> None:
        self._insert(reviews, submission_id=submission_id, step=step, answer=storable(answer))

    def prechecks_used(self, identity: str, day: str) -> int:
        query = sa.select(prechecks.c.used).filter_by(identity=identity, day=day)
        return self.db.scalar(query) or 0

    def spend_precheck(self, identity: str, day: str) -> None:
        used = self.prechecks_used(identity, day) + 1
        self.db.execute(prechecks.delete().filter_by(identity=identity))
        self._insert(prechecks, identity=identity, day=day, used=used)
