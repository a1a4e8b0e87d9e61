"""Holds the queries that only the public pages make: searches, and the history of scores."""

import re
from collections.abc import Collection

import sqlalchemy as sa

from prism_core.submission import Submission
from prism_resources.store.epochs import Epoch
from prism_resources.store.rows import Tables, storable
from prism_resources.store.schema import epoch_records, scores, submissions
from prism_resources.store.submissions import WITH_SCORE, read_submission

HEX_PREFIX = re.compile("[0-9a-f]{4,64}")
NEWEST_FIRST = WITH_SCORE.order_by(submissions.c.created_at_ms.desc(), submissions.c.id)


class Browsing(Tables):
    def by_id_prefix(self, prefix: str, limit: int) -> list[Submission]:
        """Returns the submissions whose id starts with these four or more hex digits."""
        if not HEX_PREFIX.fullmatch(digits := prefix.lower()):
            return []
        return self._read(NEWEST_FIRST.where(_starts_with(submissions.c.id, digits)).limit(limit))

    def search(
        self, text: str, hotkeys: tuple[str, str] | None, *, limit: int, offset: int
    ) -> list[Submission]:
        """Returns the submissions that match by label, by id or by a range of hotkeys."""
        row = submissions.c
        matches = [row.label.icontains(str(storable(text)), autoescape=True)]
        if HEX_PREFIX.fullmatch(digits := text.lower().removeprefix("0x")):
            matches += [_starts_with(row.id, digits), _starts_with(row.miner_hotkey, digits)]
        if hotkeys:
            matches.append(row.miner_hotkey.between(*hotkeys))
        return self._read(NEWEST_FIRST.where(sa.or_(*matches)).limit(limit).offset(offset))

    def last_entries(self, hotkeys: Collection[str], epoch: int) -> dict[str, Submission]:
        """Returns the last submission that each hotkey had sent by the end of an epoch."""
        row = submissions.c
        last = (
            sa.select(row.miner_hotkey, sa.func.max(row.created_at_ms).label("at_ms"))
            .where(row.miner_hotkey.in_(hotkeys), row.epoch <= epoch)
            .group_by(row.miner_hotkey)
            .subquery()
        )
        is_last = (row.miner_hotkey == last.c.miner_hotkey) & (row.created_at_ms == last.c.at_ms)
        return {each.miner_hotkey: each for each in self._read(WITH_SCORE.join(last, is_last))}

    def first_sealed_at_ms(self) -> dict[str, int]:
        """Returns when each submission first had a sealed loss, which no rescoring changes."""
        query = sa.select(scores.c.submission_id, sa.func.min(scores.c.scored_at_ms))
        query = query.where(scores.c.sealed_loss.is_not(None)).group_by(scores.c.submission_id)
        return dict(self.db.execute(query).all())

    def has_record(self, epoch: Epoch) -> bool:
        """Returns whether the epoch's sealed revision has a record. Old releases kept none."""
        row = epoch_records.c
        return self._exists(row.epoch == epoch.number, row.revision == epoch.delivered_revision)

    def _read(self, query: sa.Executable) -> list[Submission]:
        return [read_submission(row) for row in self.db.execute(query)]


def _starts_with(column: sa.Column[str], digits: str) -> sa.ColumnElement[bool]:
    """Matches by a range, which an index serves in any collation."""
    return column.between(digits.ljust(64, "0"), digits.ljust(64, "f"))
