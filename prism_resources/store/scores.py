"""Stores scores, and the outbox through which each score reaches exactly one epoch.

Scores are never changed. A new score is added, and the submission is pointed at it. The same
transaction adds a row to the outbox, with no epoch yet. The emitter later assigns that row to an
epoch, so a crash between scoring and emitting can neither lose a score nor assign it twice.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from prism_core.lifecycle import Status
from prism_core.outcome import Outcome
from prism_core.recipe import Profile
from prism_core.review import Verdict
from prism_core.scoring.final import SCORING_VERSIONS, ScoringMode
from prism_core.submission import Json, Labels, Submission
from prism_resources.clock import now_ms
from prism_resources.store.rows import Tables, outcome_columns, read_outcome
from prism_resources.store.runs import IS_LATEST
from prism_resources.store.schema import outbox, run_metrics, runs, scores, submissions, verdicts
from prism_resources.store.submissions import IS_CURRENT_SCORE, WITH_SCORE, read_submission

METRICS_IN_MEMORY = 20
SCALE_COLUMNS = (scores.c.scoring_mode, scores.c.scoring_version, scores.c.anchor_version)


class Scale(NamedTuple):
    """The rule and anchor set that made a score. Only scores on the same scale compare."""

    mode: ScoringMode
    version: int
    anchor_version: int | None


class NewScore(NamedTuple):
    submission_id: str
    outcome: Outcome
    labels: Labels
    composite: Json | None
    sealed_loss: float | None = None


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
        sealed_loss: float | None = None,
    ) -> None:
        """Makes the outcome the submission's score, and puts the score in the outbox."""
        scale = Scale(mode, SCORING_VERSIONS[mode], anchor_version)
        self.record_all([NewScore(submission_id, outcome, labels, composite, sealed_loss)], scale)

    def record_all(self, new: Sequence[NewScore], scale: Scale) -> None:
        """Does what `record` does for many distinct submissions, in three statements."""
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
                "sealed_loss": each.sealed_loss,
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
        """Returns the scale of the given submission's score, or of every submission's."""
        query = sa.select(submissions.c.id, *SCALE_COLUMNS).join(scores, IS_CURRENT_SCORE)
        if submission_id is not None:
            query = query.where(submissions.c.id == submission_id)
        return {id: Scale(*scale) for id, *scale in self.db.execute(query)}

    def on_scale(self, scale: Scale) -> list[Submission]:
        """Returns the submissions whose score is above zero and was made on this scale."""
        matches = (column == value for column, value in zip(SCALE_COLUMNS, scale, strict=True))
        query = WITH_SCORE.where(scores.c.score > 0, *matches)
        return [read_submission(row) for row in self.db.execute(query)]

    def made_after(self, score_id: int, limit: int) -> list[tuple[int, str]]:
        """Returns the id and the submission of the next scores that were recorded."""
        query = sa.select(scores.c.id, scores.c.submission_id).where(scores.c.id > score_id)
        return [(a, b) for a, b in self.db.execute(query.order_by(scores.c.id).limit(limit))]

    def latest_id(self, submission_id: str | None = None) -> int | None:
        latest = sa.select(sa.func.max(scores.c.id))
        return self._value(
            latest.filter_by(submission_id=submission_id) if submission_id else latest
        )

    def unassigned(self, hotkeys: Collection[str]) -> list[int]:
        """Returns the ids of these hotkeys' scores that no epoch has taken yet."""
        query = (
            sa.select(outbox.c.score_id, submissions.c.miner_hotkey)
            .select_from(outbox.join(scores).join(submissions))
            .where(outbox.c.emitted_epoch.is_(None))
        )
        return [score_id for score_id, hotkey in self.db.execute(query) if hotkey in hotkeys]

    def assign(self, score_ids: Collection[int], epoch: int) -> None:
        if score_ids:
            # Quoted into the statement, as SQLite takes only so many parameters.
            ids = sa.bindparam(
                "ids", list(score_ids), sa.Integer(), expanding=True, literal_execute=True
            )
            update = outbox.update().where(outbox.c.score_id.in_(ids))
            self.db.execute(update.values(emitted_epoch=epoch))

    def composite(self, submission_id: str) -> Json | None:
        """Returns the composite behind a submission's score, if the score has one."""
        query = sa.select(scores.c.composite).join(submissions, IS_CURRENT_SCORE)
        return self._value(query.where(submissions.c.id == submission_id))

    def competing(self, epoch: int, *, taking: Collection[str] = ()) -> list[Submission]:
        """Returns the submissions scored for this epoch, and earlier ones above zero.

        The unassigned scores of the hotkeys in `taking` count as this epoch's.
        """
        emitted = outbox.c.emitted_epoch
        carried = (emitted < epoch) & (scores.c.score > 0)
        taken = emitted.is_(None) & submissions.c.miner_hotkey.in_(list(taking))
        query = WITH_SCORE.join(outbox, outbox.c.score_id == scores.c.id)
        query = query.where((emitted == epoch) | carried | taken)
        return [read_submission(row) for row in self.db.execute(query.order_by(scores.c.id))]

    def entrants(self, table: str) -> Sequence[Sequence[Any]]:
        """Returns all that an epoch weighs of `submissions` or of `runs`, and that can change."""
        row = submissions.c
        query = sa.select(row.score_id, row.arch_id)
        if table == runs.name:
            query = sa.select(row.score_id, *runs.c["id", "round", "pack_digest"]).where(IS_LATEST)
            query = query.join_from(submissions, runs)
        return self.db.execute(query.where(row.score_id.is_not(None)).order_by(row.score_id)).all()


class ScoreVersion(NamedTuple):
    """Identifies a run's score and grades. A rescoring changes it, and so do new grades."""

    score_id: int
    replay_digest: str | None


@dataclass(frozen=True, kw_only=True)
class MeasuredRun:
    """A run's metrics and verdict, with the outcome, scale and composite of its present score."""

    submission_id: str
    metrics: Json
    verdict: Verdict
    outcome: Outcome
    scale: Scale
    composite: Json | None
    sealed_loss: float | None


class Measured(Tables):
    """Reads, in bulk, the runs of a competition that can be scored again."""

    def ids(self, profile: Profile, competition_id: str) -> list[str]:
        return sorted(self.db.scalars(_select(profile, competition_id, None)))

    def score_versions(
        self, profile: Profile, competition_id: str, *, among: Collection[str] | None = None
    ) -> dict[str, ScoreVersion]:
        digest = run_metrics.c.metrics["replay_digest"].as_string()
        query = _select(profile, competition_id, among, scores.c.id, digest)
        rows: Iterable[Sequence[Any]] = self.db.execute(query)
        return {id: ScoreVersion(*version) for id, *version in rows}

    def stream(
        self, profile: Profile, competition_id: str, *, among: Collection[str] | None = None
    ) -> Iterator[MeasuredRun]:
        score = scores.c["score", "no_score_reason", "composite", "sealed_loss"]
        columns = run_metrics.c.metrics, verdicts.c.verdict, *score, *SCALE_COLUMNS
        query = _select(profile, competition_id, among, *columns)
        for row in self.db.execute(query.execution_options(yield_per=METRICS_IN_MEMORY)):
            yield MeasuredRun(
                submission_id=row.id,
                metrics=row.metrics,
                verdict=Verdict.model_validate(row.verdict),
                outcome=read_outcome(row),
                scale=Scale(row.scoring_mode, row.scoring_version, row.anchor_version),
                composite=row.composite,
                sealed_loss=row.sealed_loss,
            )


def _select(
    profile: Profile,
    competition_id: str,
    among: Collection[str] | None,
    *columns: sa.ColumnElement[Any],
) -> sa.Select[Any]:
    """Selects each scored submission's id and `columns`, from its score and its latest run."""
    judges_run = (verdicts.c.submission_id == submissions.c.id) & (verdicts.c.run_id == runs.c.id)
    # Quoted into the statement, as SQLite takes only so many parameters.
    chosen = sa.bindparam(
        "among", list(among or ()), sa.String(), expanding=True, literal_execute=True
    )
    return (
        sa.select(submissions.c.id, *columns)
        .join(scores, IS_CURRENT_SCORE)
        .join(runs, runs.c.submission_id == submissions.c.id)
        .join(run_metrics, run_metrics.c.run_id == runs.c.id)
        .join(verdicts, judges_run)
        .where(
            submissions.c.status == Status.TERMINATED,
            submissions.c.profile == profile,
            submissions.c.competition_id == competition_id,
            IS_LATEST,
            sa.true() if among is None else submissions.c.id.in_(chosen),
        )
    )
