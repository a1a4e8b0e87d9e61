"""Reads the rows that go to the analysts' lake. Seeds, patches and answer keys are left out.

Each row belongs to a key: a submission's id, or an epoch. Triggers note in `changes` the keys that
a transaction touches, and the lake reads again the rows of those keys alone.

To add a view, declare its columns in `lake/views.py` and its rows in `SOURCES`, below. If it reads
a table that has no triggers yet, call `migrations.triggers.watch` for that table in a migration.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from prism_core.submission import Json
from prism_resources.store.schema import (
    changes,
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


class Change(NamedTuple):
    """Names one row of the change log, and so one moment of one store."""

    id: int
    stamp: int


@dataclass(frozen=True)
class Source:
    """Where a view's rows come from."""

    query: sa.Select[Any]
    key: sa.Column[Any]
    tables: tuple[sa.Table, ...]
    """The watched tables in which a change to a key can change that key's rows."""
    flatten: Callable[[Json], Iterable[Json]] = lambda row: [row]
    """Turns a row of the query into rows of the view. Undeclared columns are dropped later."""
    keys_a_file: int = 1000
    """A change rewrites a whole file, and a query opens them all."""

    def keys(self, db: sa.Connection) -> list[str]:
        query = sa.select(self.key).distinct().order_by(self.key)
        return [str(key) for key in db.scalars(query)]

    def rows(self, db: sa.Connection, keys: Sequence[str]) -> Iterator[tuple[str, Json]]:
        """Yields each row of these keys, after its key."""
        query = self.query.where(self.key.in_(map(self.key.type.python_type, keys)))
        query = query.add_columns(self.key.label("lake_key"))
        for row in db.execute(query.execution_options(yield_per=100)):
            for flat in self.flatten(row._asdict()):
                yield str(row.lake_key), flat


def _labelled(row: Json) -> Iterator[Json]:
    """Yields the row with its score's labels as columns."""
    yield {"verified": False, **row["labels"], **row} if row["labels"] else row


def _leaf(row: Json) -> Iterator[Json]:
    yield {**row, "signature": row["signature"].hex()}


def _run(row: Json) -> Iterator[Json]:
    jail = (row["metrics"] or {}).get("jail")
    yield {**(row["rental"] or {}), **row, "run_id": row["id"], "jail": jail}


def _metrics(row: Json) -> Iterator[Json]:
    metrics = row.pop("metrics")
    figures = {key: {"value": metrics[key]} for key in RUN_FIGURES if key in metrics}
    shared = {**row, "zone": "a", "jail": metrics.get("jail")}
    for key, metric in (metrics["battery"]["metrics"] | figures).items():
        yield {**shared, "key": key, "value": metric["value"], "censored": metric.get("censored")}


def _claims(row: Json) -> Iterator[Json]:
    row["provenance"] = "participant-reported"
    for name, metric in row.pop("payload")["metrics"].items():
        named = {"name": name, **{key: metric.get(key) for key in ("kind", "unit", "direction")}}
        for point in _points(metric):
            yield {**row, **named, **point}


_RUN, _GRADED = runs.alias(), run_metrics.alias()
IS_LAST_GRADED = run_metrics.c.run_id == (
    sa.select(sa.func.max(_RUN.c.id))
    .join_from(_RUN, _GRADED)
    .where(_RUN.c.submission_id == runs.c.submission_id, _RUN.c.state == "harvested")
    .correlate(runs)
    .scalar_subquery()
)
SOURCES = {
    "submissions": Source(
        WITH_SCORE.order_by(submissions.c.created_at_ms),
        submissions.c.id,
        (submissions, scores),
        _labelled,
    ),
    "runs": Source(
        sa.select(*(c for c in runs.c if c.name not in ("order", "battery")), run_metrics.c.metrics)
        .outerjoin_from(runs, run_metrics, (run_metrics.c.run_id == runs.c.id) & IS_LAST_GRADED),
        runs.c.submission_id,
        (runs, run_metrics),
        _run,
    ),
    "run_metrics": Source(
        sa.select(runs.c.submission_id, run_metrics).join_from(runs, run_metrics)
        .where(IS_LAST_GRADED),
        runs.c.submission_id,
        (runs, run_metrics),
        _metrics,
    ),
    "scores": Source(
        sa.select(
            scores,
            submissions.c.miner_hotkey,
            outbox.c.emitted_epoch,
            sa.func.coalesce(submissions.c.score_id == scores.c.id, False).label("is_current"),
        )
        .select_from(scores.join(submissions).join(outbox))
        .order_by(scores.c.id),
        scores.c.submission_id,
        (scores, submissions, outbox),
        _labelled,
    ),
    "leaves": Source(
        sa.select(leaves, (leaves.c.revision <= epochs.c.delivered_revision).label("delivered"))
        .join_from(leaves, epochs)
        .order_by(leaves.c.epoch, leaves.c.miner_hotkey),
        epochs.c.epoch,
        (epochs,),  # a leaf changes only with its epoch's revision
        _leaf,
        keys_a_file=100,
    ),
    "events": Source(events.select().order_by(events.c.id), events.c.submission_id, (events,)),
    "zone_b_self_reported": Source(
        zone_b_reports.select(),
        zone_b_reports.c.submission_id,
        (zone_b_reports,),
        _claims,
        keys_a_file=250,
    ),
}  # fmt: skip


def newest_change(db: sa.Connection) -> Change:
    query = sa.select(changes.c.id, changes.c.stamp).order_by(changes.c.id.desc()).limit(1)
    return Change(*db.execute(query).one())


def changed_since(db: sa.Connection, change: Change) -> dict[str, list[str]] | None:
    """Returns each view's changed keys, or None if this store's log does not hold `change`."""
    if db.scalar(sa.select(changes.c.stamp).filter_by(id=change.id)) != change.stamp:
        return None
    noted = defaultdict(list)
    later = sa.select(changes.c.source, changes.c.key).where(changes.c.id > change.id)
    for table, key in db.execute(later.order_by(changes.c.id)):
        noted[table].append(key)
    return {
        view: list(dict.fromkeys(key for table in source.tables for key in noted[table.name]))
        for view, source in SOURCES.items()
    }


def forget_before(db: sa.Connection, change: Change) -> None:
    db.execute(changes.delete().where(changes.c.id < change.id))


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
