"""Reads the history that decides which checkpoints are kept."""

import sqlalchemy as sa

from prism_core.metagraph import Metagraph
from prism_resources.store.rows import Tables
from prism_resources.store.schema import epochs, leaves, publications, scores


class PayHistory(Tables):
    def paid_hotkeys(self) -> set[str]:
        """Returns every hotkey that has had a leaf above zero."""
        query = sa.select(leaves.c.miner_hotkey).where(leaves.c.score > 0)
        return set(self.db.scalars(query.distinct()))

    def ever_scored(self) -> set[str]:
        """Returns every submission that has had a score above zero."""
        query = sa.select(scores.c.submission_id).where(scores.c.score > 0)
        return set(self.db.scalars(query.distinct()))

    def ever_published(self) -> set[str]:
        return set(self.db.scalars(sa.select(publications.c.submission_id).distinct()))

    def registered_since(self, since_ms: int) -> set[str]:
        """Returns the hotkeys of the epoch in force at that time, and of every later one."""
        first = sa.select(sa.func.max(epochs.c.epoch)).where(epochs.c.observed_at_ms <= since_ms)
        query = sa.select(epochs.c.metagraph).where(epochs.c.epoch >= (self._value(first) or 0))
        stored = self.db.scalars(query.execution_options(yield_per=50))
        return {hotkey for each in stored for hotkey in Metagraph.model_validate(each).uids}
