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

from prism_core.audit import HELDOUT
from prism_core.ranking import shown_loss
from prism_core.submission import Json
from prism_resources.store.audits import AuditOutcome
from prism_resources.store.schema import (
    audits,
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
    sealed_exams,
    sealed_texts,
    submissions,
    zone_b_reports,
)
from prism_resources.store.submissions import IS_CURRENT_SCORE, WITH_SCORE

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

    query: sa.Select[*tuple[Any, ...]]
    key: sa.Column[Any]
    tables: tuple[sa.Table, ...]
    """The watched tables in which a change to a key can change that key's rows."""
    flatten: Callable[[Json], Iterable[Json]] = lambda row: [row]
    """Turns a row of the query into rows of the view. Undeclared columns are dropped later."""
    keys_a_file: int = 1000
    """A change rewrites a whole file, and a query opens them all."""
    renewed_by: tuple[sa.Table, ...] = ()
    """The watched tables in which any change, which must be rare, can change every key's rows."""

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


def _self_reported(row: Json) -> Iterator[Json]:
    row["provenance"] = "participant-reported"
    for name, metric in row.pop("payload")["metrics"].items():
        named = {"name": name, **{key: metric.get(key) for key in ("kind", "unit", "direction")}}
        for point in _points(metric):
            yield {**row, **named, **point}


def _claim(row: Json) -> Iterator[Json]:
    verdict = row["result"] or {"score_before": row["score"]}
    yield {
        **row,
        "outcome": row["state"] or "open",
        "claimed_score": verdict["score_before"],
        "verified_score": verdict["score"] if row["verification_run_id"] else None,
    }


def _verification(row: Json) -> Iterator[Json]:
    """Yields an audit with its verdict. A fault's text is left out: it may quote an exam."""
    row |= {"audit_id": row["id"], "claim_run_id": row["run_id"]}
    if row["state"] in ("passed", "failed"):
        outcome = AuditOutcome.model_validate(row["result"])
        gap, lead = outcome.report.retrained_gap, outcome.report.g2_lead
        row |= {
            "score_before": outcome.score_before,
            "score": outcome.score,
            "loss_gain": gap and gap.loss_gains.get(HELDOUT),
            "g2_lead": lead and lead.accuracy,
            "g2_lead_limit": lead and lead.limit,
            "findings": [finding.code for finding in outcome.report.findings],
        }
    yield row


def _sealed_loss(row: Json) -> Iterator[Json]:
    loss = shown_loss(row.pop("losses"))
    yield {**row, "sealed_loss": loss}


def _document_losses(row: Json) -> Iterator[Json]:
    for document, loss in enumerate(row.pop("losses")):
        yield {**row, "document": document, "bits_per_byte": loss}


def _curve(row: Json) -> Iterator[Json]:
    for point in row.pop("curve") or ():
        losses = {"loss": point["probe_loss"], "bits_per_byte": point["probe_bits_per_byte"]}
        yield {**row, **point, **losses}


_RUN, _GRADED = runs.alias(), run_metrics.alias()
IS_LAST_GRADED = run_metrics.c.run_id == (
    sa.select(sa.func.max(_RUN.c.id))
    .join_from(_RUN, _GRADED)
    .where(_RUN.c.submission_id == runs.c.submission_id, _RUN.c.state == "harvested")
    .correlate(runs)
    .scalar_subquery()
)


def _claims() -> sa.Select[*tuple[Any, ...]]:
    """Selects the runs that a verification replaced, and those whose score is not verified."""
    again, measured, audit = runs.alias(), run_metrics.alias(), audits.alias()
    has_replaced = sa.exists().where(
        _RUN.c.submission_id == audit.c.submission_id,  # for its index
        _RUN.c.audit_id == audit.c.id,
        _RUN.c.state == "harvested",
    )
    settling = (
        sa.select(sa.func.max(audit.c.id))
        .where(audit.c.submission_id == runs.c.submission_id, audit.c.run_id == runs.c.id)
        .where((audit.c.state == "failed") | ((audit.c.state == "passed") & has_replaced))
        .correlate(runs)
        .scalar_subquery()
    )
    is_verification = (
        (again.c.submission_id == runs.c.submission_id)
        & (again.c.audit_id == audits.c.id)
        & (again.c.state == "harvested")
    )
    is_verified = sa.func.coalesce(scores.c.labels["verified"].as_boolean(), False)
    return (
        sa.select(
            runs.c.submission_id,
            run_metrics.c.run_id,
            run_metrics.c.metrics["bits_per_byte"].as_float().label("claimed_bits_per_byte"),
            scores.c.score,
            audits.c.id.label("audit_id"),
            audits.c.state,
            audits.c.result,
            again.c.id.label("verification_run_id"),
            measured.c.metrics["bits_per_byte"].as_float().label("verified_bits_per_byte"),
        )
        .select_from(runs.join(run_metrics).join(submissions))
        .outerjoin(scores, IS_CURRENT_SCORE)
        .outerjoin(audits, audits.c.id == settling)
        .outerjoin(again, is_verification)
        .outerjoin(measured, measured.c.run_id == again.c.id)
        .where(
            again.c.id.is_not(None) | (IS_LAST_GRADED & scores.c.score.is_not(None) & ~is_verified)
        )
    )


_SEALED_EXAMS = (
    sa.select(
        sealed_exams,
        sealed_texts.c.sha256.label("text_sha256"),
        sealed_texts.c.retired_at_ms.is_(None).label("in_use"),
    )
    .join_from(sealed_exams, sealed_texts)
    .where(sealed_exams.c.state == "done")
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
    "claims": Source(
        _claims(), runs.c.submission_id, (runs, run_metrics, submissions, scores, audits), _claim
    ),
    "verifications": Source(audits.select(), audits.c.submission_id, (audits,), _verification),
    "sealed_losses": Source(
        _SEALED_EXAMS.where(sealed_texts.c.in_use_since_ms.is_not(None)),
        sealed_exams.c.submission_id,
        (sealed_exams,),
        _sealed_loss,
        renewed_by=(sealed_texts,),
    ),
    "sealed_document_losses": Source(
        _SEALED_EXAMS.where(sealed_texts.c.retired_at_ms.is_not(None)),
        sealed_exams.c.submission_id,
        (sealed_exams,),
        _document_losses,
        keys_a_file=250,
        renewed_by=(sealed_texts,),
    ),
    "learning_curves": Source(
        sa.select(
            runs.c.submission_id,
            run_metrics.c.run_id,
            run_metrics.c.metrics["probe_curve"].label("curve"),
            IS_LAST_GRADED.label("is_current"),
        )
        .join_from(runs, run_metrics)
        .where(runs.c.state == "harvested"),
        runs.c.submission_id,
        (runs, run_metrics),
        _curve,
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
        _self_reported,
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
        view: source.keys(db)
        if any(noted[table.name] for table in source.renewed_by)
        else list(dict.fromkeys(key for table in source.tables for key in noted[table.name]))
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
