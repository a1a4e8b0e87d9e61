"""Copies one store into another, which may be of the other kind of database."""

import sqlalchemy as sa

from prism_core.errors import PrismError
from prism_resources.store.database import Transaction
from prism_resources.store.schema import leases, metadata

ROWS_AT_ONCE = 200
TABLES = [table for table in metadata.sorted_tables if table is not leases]


def check_empty(tx: Transaction) -> None:
    for table in TABLES:
        if tx.connection.execute(table.select().limit(1)).first():
            raise PrismError(f"the store is not empty: `{table.name}` has rows")


def copy_rows(source: Transaction, target: Transaction) -> int:
    """Copies every row but the leases into an empty store, and returns the number of rows."""
    check_empty(target)
    count = 0
    for table in TABLES:
        query = table.select().execution_options(yield_per=ROWS_AT_ONCE)
        for rows in source.connection.execute(query).mappings().partitions():
            target.connection.execute(table.insert(), [dict(row) for row in rows])
            count += len(rows)
        serial = table.autoincrement_column
        if serial is not None and target.connection.dialect.name == "postgresql":
            sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
            target.connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
    return count
