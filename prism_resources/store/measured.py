"""All of a competition's runs that can be scored again, read in bulk."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from prism_core.lifecycle import Status
from prism_core.recipe import Profile
from prism_core.review import Verdict
from prism_core.submission import Json
from prism_resources.store.rows import Tables
from prism_resources.store.schema import run_metrics, runs, scores, submissions, verdicts

METRICS_IN_MEMORY = 20


class Mark(NamedTuple):
    """It changes when a run is scored again, and when it is regraded to other grades."""

    score_id: int
    replay_digest: str | None


@dataclass(frozen=True, kw_only=True)
class MeasuredRun:
    submission_id: str
    metrics: Json
    verdict: Verdict
    composite: Json | None
    """That of its present score."""


class Measured(Tables):
    def marks(self, profile: Profile, competition_id: str) -> dict[str, Mark]:
        digest = run_metrics.c.metrics["replay_digest"].as_string()
        query = _select(profile, competition_id, scores.c.id, digest)
        rows: Iterable[Sequence[Any]] = self.db.execute(query)
        return {id: Mark(*mark) for id, *mark in rows}

    def stream(
        self, profile: Profile, competition_id: str, *, only: str | None = None
    ) -> Iterator[MeasuredRun]:
        query = _select(
            profile, competition_id, run_metrics.c.metrics, verdicts.c.verdict, scores.c.composite
        )
        if only is not None:
            query = query.where(submissions.c.id == only)
        for row in self.db.execute(query.execution_options(yield_per=METRICS_IN_MEMORY)):
            yield MeasuredRun(
                submission_id=row.id,
                metrics=row.metrics,
                verdict=Verdict.model_validate(row.verdict),
                composite=row.composite,
            )


def _select(
    profile: Profile, competition_id: str, *columns: sa.ColumnElement[Any]
) -> sa.Select[Any]:
    """Each scored submission's id, joined to its latest run."""
    later = runs.alias()
    is_latest = ~sa.exists().where(
        later.c.submission_id == submissions.c.id, later.c.id > runs.c.id
    )
    return (
        sa.select(submissions.c.id, *columns)
        .join(scores, scores.c.id == submissions.c.score_id)
        .join(runs, runs.c.submission_id == submissions.c.id)
        .join(run_metrics, run_metrics.c.run_id == runs.c.id)
        .join(
            verdicts,
            (verdicts.c.submission_id == submissions.c.id) & (verdicts.c.run_id == runs.c.id),
        )
        .where(
            submissions.c.status == Status.TERMINATED,
            submissions.c.profile == profile,
            submissions.c.competition_id == competition_id,
            is_latest,
        )
    )
