"""Adds verifications, the sealed text, the terms, second tries, epoch records and the change log.

No stored score has the label `verified`, so each one is a claim from here on.
"""

import sqlalchemy as sa
from alembic import op

from prism_resources.store.migrations.triggers import note, watch

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("submissions", sa.Column("bits_per_byte", sa.Double))
    op.add_column("scores", sa.Column("sealed_loss", sa.Double))
    op.add_column("packs", sa.Column("run_id", sa.Integer))
    op.add_column("runs", sa.Column("audit_id", sa.Integer))
    op.add_column("runs", sa.Column("terms_id", sa.Integer))
    op.add_column("epochs", sa.Column("refused_revision", sa.Integer))
    op.create_table(
        "sealed_texts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("sha256", sa.String(64), nullable=False),
        sa.Column("documents", sa.Integer, nullable=False),
        sa.Column("drawn_at_ms", sa.BigInteger, nullable=False),
        sa.Column("in_use_since_ms", sa.BigInteger),
        sa.Column("retired_at_ms", sa.BigInteger),
    )
    op.create_table(
        "sealed_exams",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column(
            "submission_id",
            sa.String(64),
            sa.ForeignKey("submissions.id"),
            nullable=False,
            index=True,
        ),
        sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("text_id", sa.Integer, sa.ForeignKey("sealed_texts.id"), nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("losses", sa.JSON),
        sa.Column("fault", sa.JSON),
        sa.Column("ended_at_ms", sa.BigInteger),
        sa.Column("first_polled_at_ms", sa.BigInteger),
        sa.Column("heartbeat_ms", sa.BigInteger),
        sa.Column("silent_since_ms", sa.BigInteger),
    )
    op.create_table(
        "terms",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("document", sa.JSON, nullable=False),
        sa.Column("rule", sa.Text, nullable=False),
        sa.Column("adopted_at_ms", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "tries",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("owner", sa.String(64), nullable=False, index=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("at_ms", sa.BigInteger, nullable=False),
    )
    _copy_validation_losses()
    _end_unfinished_audits()
    _add_records()
    _log_changes()


def _add_records() -> None:
    op.add_column("bundles", sa.Column("archive", sa.LargeBinary))
    op.create_table(
        "epoch_records",
        sa.Column("epoch", sa.BigInteger, sa.ForeignKey("epochs.epoch"), primary_key=True),
        sa.Column("revision", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("head", sa.Text, nullable=False),
        sa.Column("signature", sa.LargeBinary, nullable=False),
        sa.Column("replaced", sa.JSON, nullable=False),
    )
    op.create_table(
        "record_parts",
        sa.Column("sha256", sa.String(64), primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "paid_runs", sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id"), primary_key=True)
    )
    # A leaf names no submission, so each scored run of a paid hotkey counts as paid.
    op.execute(
        "INSERT INTO paid_runs SELECT runs.id FROM runs "
        "JOIN submissions ON submissions.id = runs.submission_id "
        "JOIN scores ON scores.id = submissions.score_id "
        "WHERE runs.state = 'harvested' AND scores.score > 0 AND submissions.miner_hotkey IN "
        "(SELECT miner_hotkey FROM leaves WHERE leaves.score > 0)"
    )


def _log_changes() -> None:
    op.create_table(
        "changes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("stamp", sa.BigInteger, nullable=False),
    )
    op.execute(note("changes", "''"))
    watch("submissions", "{row}.id")
    for table in ("events", "scores", "zone_b_reports"):
        watch(table)
    polled = ("first_polled_at_ms", "heartbeat_ms", "silent_since_ms", "log_lines", "not_before_ms")
    for table in ("runs", "audits", "sealed_exams"):
        watch(table, but=polled)
    watch("sealed_texts", "{row}.id")
    watch("run_metrics", "(SELECT submission_id FROM runs WHERE id = {row}.run_id)")
    watch("outbox", "(SELECT submission_id FROM scores WHERE id = {row}.score_id)")
    watch("epochs", "{row}.epoch", but=("standing", "refused_revision"))
    watch("rounds", "{row}.number")
    watch("packs", "{row}.id")


def _copy_validation_losses() -> None:
    submissions = sa.table("submissions", sa.column("id"), sa.column("bits_per_byte"))
    runs = sa.table("runs", sa.column("id"), sa.column("submission_id"))
    graded = sa.table("run_metrics", sa.column("run_id"), sa.column("metrics", sa.JSON))
    latest = (
        sa.select(graded.c.metrics["bits_per_byte"].as_float())
        .where(graded.c.run_id == runs.c.id, runs.c.submission_id == submissions.c.id)
        .order_by(runs.c.id.desc())
        .limit(1)
    )
    op.execute(submissions.update().values(bits_per_byte=latest.scalar_subquery()))


def _end_unfinished_audits() -> None:
    """An audit's steps are numbered otherwise now, so one that is under way starts again."""
    names = ("state", "started_at_ms", "ended_at_ms")
    audits = sa.table("audits", *map(sa.column, names), sa.column("result", sa.JSON))
    fault = {"error": "PRISM was upgraded while it ran", "is_own": False}
    op.execute(
        audits.update()
        .where(audits.c.state.in_(("opened", "examining")))
        .values(state="faulted", result=fault, ended_at_ms=audits.c.started_at_ms)
    )
