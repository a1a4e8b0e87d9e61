"""Gives audits and champion re-runs the columns that a job's timeouts count from."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.alter_column("runs", "seen", new_column_name="phase_result")
    op.add_column("runs", sa.Column("first_polled_at_ms", sa.BigInteger))
    for table in ("audits", "reruns"):
        for name in ("first_polled_at_ms", "heartbeat_ms", "silent_since_ms"):
            op.add_column(table, sa.Column(name, sa.BigInteger))
    op.add_column("reruns", sa.Column("fault", sa.JSON))
    op.add_column("reruns", sa.Column("ended_at_ms", sa.BigInteger))
