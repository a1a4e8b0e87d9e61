"""Opens the store, migrates it, and runs transactions on it.

The whole store has one write lock, which every `write()` takes before anything else. Writers in all
processes therefore run one at a time, and nothing can change between a check and the write that
depends on it, such as finding a slot open and claiming it. Slow work inside `write()` delays every
other writer. A `read()` sees one snapshot and blocks nobody.
"""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from prism_core.errors import OperatorFault, PrismError
from prism_core.intake import Bundle
from prism_resources.store.anchors import Anchors
from prism_resources.store.architectures import Architectures
from prism_resources.store.audits import AuditJob, Audits, Reruns
from prism_resources.store.database_url import parse_database_url
from prism_resources.store.epochs import Epochs
from prism_resources.store.leases import Leases
from prism_resources.store.publications import Publications
from prism_resources.store.records import Records
from prism_resources.store.rounds import Corrections, Rounds
from prism_resources.store.runs import Logs, Runs
from prism_resources.store.schema import changes, leases, metadata
from prism_resources.store.scores import Measured, Scores
from prism_resources.store.screening import Fingerprints, Reviews
from prism_resources.store.sealed import Sealed
from prism_resources.store.slots import Slots
from prism_resources.store.stamps import Memory, Stamps, watch_statements
from prism_resources.store.submissions import Submissions
from prism_resources.store.terms import TermsInForce
from prism_resources.store.zone_b import ZoneB

MIGRATIONS = Path(__file__).parent / "migrations"
WRITE_LOCK = int.from_bytes(b"PRISM")
SQLITE_WAIT_S = 60
WAITING_WRITERS = 4
"""How many of a process's connections may wait for the write lock. Readers keep the rest."""
PLAYGROUND_LEASE = "audit-compute"
BEGIN = {
    ("sqlite", True): "BEGIN IMMEDIATE",
    ("postgresql", True): f"SELECT pg_advisory_xact_lock({WRITE_LOCK})",
    ("sqlite", False): "BEGIN",
    ("postgresql", False): "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY",
}
"""The first statement of a transaction, by the database and by whether the transaction writes."""


class Transaction:
    """Gives access to every table. Its changes are committed together or not at all."""

    def __init__(self, connection: sa.Connection, memory: Memory) -> None:
        self.connection = connection
        self.stamps = Stamps(connection, memory)
        self.submissions = Submissions(connection)
        self.slots = Slots(connection)
        self.runs = Runs(connection)
        self.scores = Scores(connection)
        self.rounds = Rounds(connection)
        self.anchors = Anchors(connection)
        self.corrections = Corrections(connection)
        self.measured = Measured(connection)
        self.epochs = Epochs(connection)
        self.records = Records(connection)
        self.architectures = Architectures(connection)
        self.leases = Leases(connection)
        self.reruns = Reruns(connection)
        self.reviews = Reviews(connection)
        self.fingerprints = Fingerprints(connection)
        self.zone_b = ZoneB(connection)
        self.logs = Logs(connection)
        self.audits = Audits(connection)
        self.sealed = Sealed(connection)
        self.terms = TermsInForce(connection)
        self.publications = Publications(connection)

    def audit_job(self) -> AuditJob | None:
        """Returns the job that the audit compute is at work on. It does one at a time."""
        return self.audits.unfinished() or self.reruns.unfinished() or self.sealed.unfinished()

    def audit_compute_is_taken(self) -> bool:
        return self.audit_job() is not None or self.leases.is_held(PLAYGROUND_LEASE)


class Store:
    """A database that is migrated when opened. Raises OperatorFault if it cannot be reached."""

    def __init__(self, url: str | sa.URL) -> None:
        self._engine = _create_engine(url)
        watch_statements(self._engine)
        self._memory: Memory = {}
        self.dialect = self._engine.dialect.name
        self._writers = threading.BoundedSemaphore(WAITING_WRITERS)
        with self.write() as tx:
            config = Config(attributes={"connection": tx.connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise OperatorFault(f"the store was written by a newer PRISM: {error}") from None

    @classmethod
    def sqlite(cls, path: Path) -> "Store":
        return cls(sa.URL.create("sqlite", database=str(path)))

    def read(self) -> contextlib.AbstractContextManager[Transaction]:
        return self._transaction(writes=False)

    def write(self) -> contextlib.AbstractContextManager[Transaction]:
        return self._transaction(writes=True)

    def bundle(self, submission_id: str) -> Bundle:
        """Returns a submission's patch, in a transaction of its own."""
        with self.read() as tx:
            return tx.submissions.bundle(submission_id)

    def schema_url(self, name: str) -> str:
        """Makes a PostgreSQL schema for another program, and returns a URL with the password."""
        with self.write() as tx:
            tx.connection.execute(sa.schema.CreateSchema(name, if_not_exists=True))
        url = self._engine.url
        options = f"{url.query.get('options', '')} -csearch_path={name}".strip()
        return url.update_query_dict({"options": options}).render_as_string(hide_password=False)

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def _transaction(self, *, writes: bool) -> Iterator[Transaction]:
        try:
            with (
                self._writers if writes else contextlib.nullcontext(),
                self._engine.begin() as connection,
            ):
                connection.exec_driver_sql(BEGIN[self.dialect, writes])
                yield (tx := Transaction(connection, self._memory))
                tx.stamps.save()
            tx.submissions.log_changes()
        except sa.exc.TimeoutError:
            raise OperatorFault("the store has no free connection", code="store") from None
        except sa.exc.DatabaseError as error:
            # SQLite reports a damaged file with the base class. Other subclasses are our bugs.
            if type(error) not in (sa.exc.OperationalError, sa.exc.DatabaseError):
                raise
            message = f"the store is unavailable: {str(error.orig).strip()}"
            raise OperatorFault(message, code="store") from error


def _create_engine(text: str | sa.URL) -> sa.Engine:
    url = parse_database_url(text) if isinstance(text, str) else text
    # Parameters are kept out of error messages because a round's seed is one.
    if url.get_backend_name() == "postgresql":
        url = url.set(drivername="postgresql+psycopg2")
        return sa.create_engine(url, pool_pre_ping=True, hide_parameters=True)
    if url.get_backend_name() != "sqlite":
        raise OperatorFault(f"the store runs on PostgreSQL or SQLite, not {url.get_backend_name()}")
    if url.database in (None, "", ":memory:"):
        raise OperatorFault("a SQLite store needs a file, because several processes share it")
    engine = sa.create_engine(
        url, connect_args={"timeout": SQLITE_WAIT_S, "isolation_level": None}, hide_parameters=True
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        _switch_to_wal(connection)
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """Turns on WAL mode. It retries, as SQLite does not wait if another process is doing so."""
    deadline = time.monotonic() + SQLITE_WAIT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


ROWS_AT_ONCE = 200
TABLES = [table for table in metadata.sorted_tables if table not in (leases, changes)]


def check_empty(tx: Transaction) -> None:
    for table in TABLES:
        if tx.connection.execute(table.select().limit(1)).first():
            raise PrismError(f"the store is not empty: `{table.name}` has rows")


def copy_rows(source: Transaction, target: Transaction) -> int:
    """Copies all but the leases and the change log into an empty store, and counts the rows."""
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
