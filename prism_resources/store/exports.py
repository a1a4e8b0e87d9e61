"""Reads the rows that go to the analysts' lake. Seeds, patches and answer keys are left out."""

import math
from collections.abc import Iterator, Mapping, Sized
from typing import NamedTuple

import sqlalchemy as sa

from prism_core.lifecycle import Status
from prism_core.submission import Json
from prism_resources.store.schema import (
    epochs,
    events,
    leaves,
    outbox,
    packs,
    rounds,
    run_metrics,
    runs,
    scores,
    submissions,
    zone_b_reports,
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
MAX_POINTS = 200
"""The most rows for one metric of a Zone B report. The API serves all that was sent."""
RUN_FIGURES = (
    "bpb",
    "bits_per_byte",
    "unigram_bits_per_byte",
    "n_params",
    "tokens_seen",
    "wall_clock_seconds",
)


class GradedRun(NamedTuple):
    """Identifies one grading of a run. A regrading changes `updated_at_ms`."""

    submission_id: str
    run_id: int
    updated_at_ms: int


class ZoneBReport(NamedTuple):
    submission_id: str
    seq: int
    report_hash: str


def views(db: sa.Connection) -> dict[str, Iterator[Json]]:
    """Returns a lazy iterator over the rows of each view that is copied whole."""
    return {name: _rows(db, name) for name in QUERIES}


def graded(db: sa.Connection) -> list[GradedRun]:
    """Returns the last graded run of each submission, without loading any metrics."""
    query = (
        sa.select(submissions.c.id, sa.func.max(runs.c.id), submissions.c.updated_at_ms)
        .select_from(runs.join(run_metrics).join(submissions))
        .where(runs.c.state == "harvested")
        .group_by(submissions.c.id, submissions.c.updated_at_ms)
        .order_by(submissions.c.id)
    )
    return [GradedRun(*row) for row in db.execute(query)]


def metric_rows(db: sa.Connection, run: GradedRun) -> Iterator[Json]:
    metrics = db.execute(sa.select(run_metrics.c.metrics).filter_by(run_id=run.run_id)).scalar_one()
    figures = {key: {"value": metrics[key]} for key in RUN_FIGURES if key in metrics}
    shared = {**run._asdict(), "zone": "a", "jail": metrics.get("jail")}
    for key, metric in (metrics["battery"]["metrics"] | figures).items():
        yield {**shared, "key": key, "value": metric["value"], "censored": metric.get("censored")}


def run_rows(db: sa.Connection, jails: Mapping[int, str | None]) -> Iterator[Json]:
    columns = (column for column in runs.c if column.name not in ("order", "battery"))
    query = sa.select(*columns).order_by(runs.c.id)
    for row in db.execute(query.execution_options(yield_per=10_000)):
        yield {**(row.rental or {}), **row._asdict(), "run_id": row.id, "jail": jails.get(row.id)}


def reports(db: sa.Connection) -> list[ZoneBReport]:
    query = sa.select(*(zone_b_reports.c[name] for name in ZoneBReport._fields))
    return [ZoneBReport(*row) for row in db.execute(query.order_by(*zone_b_reports.primary_key))]


def report_rows(db: sa.Connection, report: ZoneBReport) -> Iterator[Json]:
    shared = db.execute(zone_b_reports.select().filter_by(**report._asdict())).one()._asdict()
    shared["provenance"] = "participant-reported"
    for name, metric in shared.pop("payload")["metrics"].items():
        named = {"name": name, **{key: metric.get(key) for key in ("kind", "unit", "direction")}}
        for point in _points(metric):
            yield {**shared, **named, **point}


def _points(metric: Json) -> Iterator[Json]:
    """Yields a metric's rows. A step too large for a signed column is null.

    A long series keeps evenly spaced points and its last, and a wide histogram joins buckets.
    """
    if metric["kind"] == "series":
        stride = _stride(metric["step"])
        points = list(zip(metric["step"], metric["value"], strict=True))
        for step, value in points[(len(points) - 1) % stride :: stride]:
            yield {"step": step if step < 2**63 else None, "value": value}
    elif metric["kind"] == "histogram":
        edges, counts = [None, *metric["boundaries"], None], metric["counts"]
        for at in range(0, len(counts), stride := _stride(counts)):
            end = min(at + stride, len(counts))
            total = float(sum(counts[at:end]))
            yield {"bucket_low": edges[at], "bucket_high": edges[end], "value": total}
    else:
        yield {"value": metric["value"]}


def _stride(values: Sized) -> int:
    return max(1, math.ceil(len(values) / MAX_POINTS))


def on_a_slice_in_use(db: sa.Connection, submission_id: str | None = None) -> set[str]:
    """Returns the submissions examined on a private pack that is unrevealed or still in use."""
    current = sa.select(sa.func.max(rounds.c.number)).correlate(None).scalar_subquery()
    query = (
        sa.select(runs.c.submission_id)
        .join(packs, packs.c.digest == runs.c.pack_digest)
        .join(rounds, rounds.c.number == runs.c.round)
        .where(
            packs.c.tier == "private",
            rounds.c.revealed_at_ms.is_(None)
            | packs.c.round.is_(None)
            | (packs.c.round == current),
        )
    )
    if submission_id is not None:
        query = query.where(runs.c.submission_id == submission_id)
    return set(db.scalars(query))


def _rows(db: sa.Connection, view: str) -> Iterator[Json]:
    """Yields a view's rows, with a score's labels as columns and a signature in hex."""
    for row in db.execute(QUERIES[view].execution_options(yield_per=10_000)):
        fields = row._asdict()
        if "signature" in fields:
            fields["signature"] = fields["signature"].hex()
        labels = fields.pop("labels", None)
        yield {**({"verified": False, **labels} if labels else {}), **fields}


def watermark(db: sa.Connection) -> str:
    """Returns a text that changes whenever the lake needs a refresh."""
    counters = (
        sa.func.max(events.c.id),
        sa.func.max(scores.c.id),
        sa.func.count(outbox.c.emitted_epoch),
        sa.func.sum(epochs.c.revision + epochs.c.delivered_revision),
        sa.func.count(zone_b_reports.c.seq),
        sa.func.count(rounds.c.revealed_at_ms),
        sa.func.count(runs.c.id)
        + sa.func.count(runs.c.round)
        + sa.func.count(runs.c.released_at_ms),
        # A regrading writes no event, but it touches the row.
        sa.func.max(submissions.c.updated_at_ms).filter(submissions.c.status == Status.TERMINATED),
    )
    return "/".join(str(db.scalar(sa.select(counter)) or 0) for counter in counters)
