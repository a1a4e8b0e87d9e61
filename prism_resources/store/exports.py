"""The rows that analysts get. Seeds, patches and answer keys are not among them."""

from collections.abc import Iterator

import sqlalchemy as sa

from prism_core.lifecycle import Status
from prism_core.submission import Json
from prism_resources.store.schema import (
    epochs,
    events,
    leaves,
    outbox,
    run_metrics,
    runs,
    scores,
    submissions,
)
from prism_resources.store.submissions import WITH_SCORE

QUERIES = {
    "submissions": WITH_SCORE.order_by(submissions.c.created_at_ms),
    "scores": sa.select(
        scores,
        submissions.c.miner_hotkey,
        outbox.c.emitted_epoch,
        sa.func.coalesce(submissions.c.score_id == scores.c.id, False).label("is_current"),
    )
    .select_from(scores.join(submissions).join(outbox))
    .order_by(scores.c.id),
    "leaves": sa.select(
        leaves, (leaves.c.revision <= epochs.c.delivered_revision).label("delivered")
    )
    .join(epochs)
    .order_by(leaves.c.epoch, leaves.c.miner_hotkey),
    "events": events.select().order_by(events.c.id),
}
RUN_FIGURES = (
    "bpb",
    "bits_per_byte",
    "unigram_bits_per_byte",
    "n_params",
    "tokens_seen",
    "wall_clock_seconds",
)


def views(db: sa.Connection) -> dict[str, Iterator[Json]]:
    """The rows of each view, read as they are consumed."""
    return {**{name: _rows(db, name) for name in QUERIES}, "run_metrics": _metric_rows(db)}


def _metric_rows(db: sa.Connection) -> Iterator[Json]:
    query = (
        sa.select(runs.c.submission_id, run_metrics.c.metrics)
        .join(run_metrics)
        .where(runs.c.state == "harvested")
        .order_by(runs.c.submission_id)
    )
    for submission_id, metrics in db.execute(query.execution_options(yield_per=20)):
        figures = {key: {"value": metrics[key]} for key in RUN_FIGURES}
        for key, metric in (metrics["battery"]["metrics"] | figures).items():
            figure = {"value": metric["value"], "censored": metric.get("censored")}
            yield {**figure, "submission_id": submission_id, "key": key, "zone": "a"}


def _rows(db: sa.Connection, table: str) -> Iterator[Json]:
    """Flat rows: a score's labels become columns, and a signature becomes hex."""
    for row in db.execute(QUERIES[table].execution_options(yield_per=10_000)):
        fields = row._asdict()
        if "signature" in fields:
            fields["signature"] = fields["signature"].hex()
        yield {**(fields.pop("labels", None) or {}), **fields}


def watermark(db: sa.Connection) -> str:
    """Changes whenever an exported table has changed in a way that matters."""
    marks = (
        sa.func.max(events.c.id),
        sa.func.max(scores.c.id),
        sa.func.count(outbox.c.emitted_epoch),
        sa.func.sum(epochs.c.revision + epochs.c.delivered_revision),
        # A regrading writes no event, but it touches the row.
        sa.func.max(submissions.c.updated_at_ms).filter(submissions.c.status == Status.TERMINATED),
    )
    return "/".join(str(db.scalar(sa.select(mark)) or 0) for mark in marks)
