"""What the public pages list, a page at a time."""

import sqlalchemy as sa

from prism_core.lifecycle import Status
from prism_core.submission import Submission
from prism_resources.store.rows import Tables
from prism_resources.store.schema import epochs, scores, submissions
from prism_resources.store.submissions import WITH_SCORE, read_submission


class Ranking(Tables):
    def best(self, profile: str, competition_id: str, limit: int, offset: int) -> list[Submission]:
        """Scores above zero. A tie goes to the lower hotkey, as it does in emission."""
        query = WITH_SCORE.where(
            scores.c.submission_id == submissions.c.id,
            scores.c.score > 0,
            submissions.c.profile == profile,
            submissions.c.competition_id == competition_id,
        ).order_by(scores.c.score.desc(), submissions.c.miner_hotkey, submissions.c.id)
        return self._read(query.limit(limit).offset(offset))

    def unfinished(self, limit: int) -> list[Submission]:
        """Oldest first."""
        query = WITH_SCORE.where(submissions.c.status.in_([s for s in Status if not s.is_final]))
        return self._read(
            query.order_by(submissions.c.created_at_ms, submissions.c.id).limit(limit)
        )

    def epoch_numbers(self, limit: int, offset: int) -> list[int]:
        """Newest first."""
        query = sa.select(epochs.c.epoch).order_by(epochs.c.epoch.desc())
        return list(self.db.scalars(query.limit(limit).offset(offset)))

    def _read(self, query: sa.Executable) -> list[Submission]:
        return [read_submission(row) for row in self.db.execute(query).mappings()]
