"""All of a competition's runs that can be scored again, read in bulk."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from prism_core.lifecycle import Status
from prism_core.outcome import Outcome
from prism_core.recipe import Profile
from prism_core.review import Verdict
from prism_core.submission import Json
from prism_resources.store.rows import Tables, read_outcome
from prism_resources.store.schema import run_metrics, runs, scores, submissions, verdicts
from prism_resources.store.scores import Scale

METRICS_IN_MEMORY = 20
SCORE_COLUMNS = (
    "score",
    "no_score_reason",
    "scoring_mode",
    "scoring_version",
    "anchor_version",
    "composite",
)


class Mark(NamedTuple):
    """It changes when a run is scored again, and when it is regraded to other grades."""

    score_id: int
    replay_digest: str | None


@dataclass(frozen=True, kw_only=True)
class MeasuredRun:
    submission_id: str
    metrics: Json
    verdict: Verdict
    outcome: Outcome
    scale: Scale
    composite: Json | None
    """These three are of its present score."""


class Measured(Tables):
    def ids(self, profile: Profile, competition_id: str) -> list[str]:
        return sorted(self.db.scalars(_select(profile, competition_id, None)))

    def marks(
        self, profile: Profile, competition_id: str, *, among: Collection[str] | None = None
    ) -> dict[str, Mark]:
        digest = run_metrics.c.metrics["replay_digest"].as_string()
        query = _select(profile, competition_id, among, scores.c.id, digest)
        rows: Iterable[Sequence[Any]] = self.db.execute(query)
        return {id: Mark(*mark) for id, *mark in rows}

    def stream(
        self, profile: Profile, competition_id: str, *, among: Collection[str] | None = None
    ) -> Iterator[MeasuredRun]:
        columns = run_metrics.c.metrics, verdicts.c.verdict, *scores.c[SCORE_COLUMNS]
        query = _select(profile, competition_id, among, *columns)
        for row in self.db.execute(query.execution_options(yield_per=METRICS_IN_MEMORY)):
            yield MeasuredRun(
                submission_id=row.id,
                metrics=row.metrics,
                verdict=Verdict.model_validate(row.verdict),
                outcome=read_outcome(row.score, row.no_score_reason),
                scale=Scale(row.scoring_mode, row.scoring_version, row.anchor_version),
                composite=row.composite,
            )


def _select(
    profile: Profile,
    competition_id: str,
    among: Collection[str] | None,
    *columns: sa.ColumnElement[Any],
) -> sa.Select[Any]:
    """Each scored submission's id, joined to its latest run."""
    later = runs.alias()
    is_latest = ~sa.exists().where(
        later.c.submission_id == submissions.c.id, later.c.id > runs.c.id
    )
    # Quoted into the statement, as SQLite takes only so many parameters.
    chosen = sa.bindparam(
        "among", list(among or ()), sa.String(), expanding=True, literal_execute=True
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
            sa.true() if among is None else submissions.c.id.in_(chosen),
        )
    )
