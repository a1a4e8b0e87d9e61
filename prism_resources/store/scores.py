"""Scores, and the outbox through which each reaches exactly one epoch."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from prism_core.outcome import Outcome
from prism_core.scoring.final import SCORING_VERSIONS, ScoringMode
from prism_core.submission import Json, Labels, Submission
from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables, outcome_columns
from prism_resources.store.schema import outbox, scores, submissions
from prism_resources.store.submissions import WITH_SCORE, read_submission


class Scale(NamedTuple):
    """What a score was made under. Scores compare only on one scale."""

    mode: ScoringMode
    version: int
    anchor_version: int | None


class NewScore(NamedTuple):
    submission_id: str
    outcome: Outcome
    labels: Labels
    composite: Json | None


class Scores(Tables):
    def record(
        self,
        submission_id: str,
        outcome: Outcome,
        *,
        mode: ScoringMode,
        labels: Labels,
        anchor_version: int | None = None,
        composite: Json | None = None,
    ) -> None:
        """Make this the submission's score, and put it in the outbox."""
        scale = Scale(mode, SCORING_VERSIONS[mode], anchor_version)
        self.record_all([NewScore(submission_id, outcome, labels, composite)], scale)

    def record_all(self, new: Sequence[NewScore], scale: Scale) -> None:
        """`record` for any number of distinct submissions, in three statements."""
        if not new:
            return
        rows = [
            {
                "submission_id": each.submission_id,
                "scoring_mode": scale.mode,
                "scoring_version": scale.version,
                "anchor_version": scale.anchor_version,
                "composite": each.composite,
                "labels": each.labels.model_dump(),
                "scored_at_ms": now_ms(),
                **outcome_columns(each.outcome),
            }
            for each in new
        ]
        insert = scores.insert().returning(scores.c.id, scores.c.submission_id)
        made = self.db.execute(insert, rows).all()
        self.db.execute(outbox.insert(), [{"score_id": score_id} for score_id, _ in made])
        self.db.execute(
            submissions.update().where(submissions.c.id == sa.bindparam("scored")),
            [{"score_id": score_id, "scored": id} for score_id, id in made],
        )

    def scales(self, submission_id: str | None = None) -> dict[str, Scale]:
        """The scale of each submission's score, or of one's."""
        query = sa.select(
            submissions.c.id,
            scores.c.scoring_mode,
            scores.c.scoring_version,
            scores.c.anchor_version,
        ).join(scores, scores.c.id == submissions.c.score_id)
        if submission_id is not None:
            query = query.where(submissions.c.id == submission_id)
        return {id: Scale(*scale) for id, *scale in self.db.execute(query)}

    def unassigned(self, hotkeys: Collection[str]) -> list[int]:
        """Scores of these hotkeys that no epoch has taken yet."""
        query = (
            sa.select(outbox.c.score_id, submissions.c.miner_hotkey)
            .select_from(outbox.join(scores).join(submissions))
            .where(outbox.c.emitted_epoch.is_(None))
        )
        return [score_id for score_id, hotkey in self.db.execute(query) if hotkey in hotkeys]

    def assign(self, score_ids: Collection[int], epoch: int) -> None:
        if score_ids:
            update = outbox.update().where(outbox.c.score_id == sa.bindparam("id"))
            self.db.execute(update.values(emitted_epoch=epoch), [{"id": i} for i in score_ids])

    def composite(self, submission_id: str) -> Json | None:
        """The composite behind a submission's score, if it was scored by one."""
        query = sa.select(scores.c.composite).join(
            submissions, submissions.c.score_id == scores.c.id
        )
        found: Json | None = self.db.scalar(query.where(submissions.c.id == submission_id))
        return found

    def competing(self, epoch: int) -> list[Submission]:
        """The epoch's own batch, and every positive score carried from earlier ones."""
        carried = (outbox.c.emitted_epoch < epoch) & (scores.c.score > 0)
        query = WITH_SCORE.join(outbox, outbox.c.score_id == scores.c.id).where(
            (outbox.c.emitted_epoch == epoch) | carried
        )
        rows = self.db.execute(query.order_by(scores.c.id)).mappings()
        return [read_submission(row) for row in rows]
