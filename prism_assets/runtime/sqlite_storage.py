"""Dagster's SQLite storage, in its usual files, with its connections kept.

The stock one makes an engine for each statement. So it compiles every query anew, and each write
makes a write-ahead log, copies it into the database and deletes it. A run's own log is left as it
is, because the UI follows a run by watching that file.
"""

import contextlib
import functools
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa
from dagster._core.storage import sqlite_storage as stock
from dagster._core.storage.event_log.sqlite import sqlite_event_log as events
from dagster._core.storage.runs.sqlite.sqlite_run_storage import SqliteRunStorage
from dagster._core.storage.schedules.sqlite.sqlite_schedule_storage import SqliteScheduleStorage
from dagster._core.storage.sql import get_alembic_config
from dagster._core.storage.sqlite import create_db_conn_string
from dagster._serdes import ConfigurableClassData

WAIT_S = 30
KNOWN_LOGS = 1_000
"""How many runs' logs a process remembers having prepared. Preparing one again does no harm."""
MIGRATIONS = str(Path(stock.__file__).with_name("alembic"))


class _Kept:
    _conn_string: str

    def connect(self) -> Any:
        return _engine(self._conn_string).begin()


class _Runs(_Kept, SqliteRunStorage):
    pass


class _Ticks(_Kept, SqliteScheduleStorage):
    pass


class _Events(events.SqliteEventLogStorage):
    def _initdb(self, engine: sa.Engine, for_index_shard: bool = False) -> None:
        """Prepares a run's log, and keeps nothing for it, as a daemon meets 100,000 runs a year."""
        # Given a package's name, Alembic adds an exit handler each time that it looks there.
        config = get_alembic_config(events.__file__)
        config.set_main_option("script_location", MIGRATIONS.replace("%", "%%"))
        if len(self._initialized_dbs) >= KNOWN_LOGS:
            self._initialized_dbs.clear()
        super()._initdb(engine, for_index_shard)

    @contextlib.contextmanager
    def index_connection(self) -> Iterator[sa.Connection]:
        index = _engine(self.conn_string_for_shard(events.INDEX_SHARD_NAME))
        with self._db_lock, index.begin() as connection:
            yield connection


class PooledSqliteStorage(stock.DagsterSqliteStorage):
    """Each run and each tick opens one, so it leaves making the tables to `make_tables`."""

    def __init__(self, base_dir: str, inst_data: ConfigurableClassData | None = None) -> None:
        self.base_dir, self._inst_data = base_dir, inst_data
        self._run_storage = _Runs(create_db_conn_string(stock._runs_directory(base_dir), "runs"))
        self._event_log_storage = _Events(stock._event_logs_directory(base_dir))
        ticks = create_db_conn_string(stock._schedule_directory(base_dir), "schedules")
        self._schedule_storage = _Ticks(ticks)

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData, config_value: Any) -> Self:
        return cls(config_value["base_dir"], inst_data)


def make_tables(base_dir: str) -> None:
    _engine.cache_clear()  # the files may be new ones under the old names
    stock.DagsterSqliteStorage.from_local(base_dir)


@functools.cache
def _engine(url: str) -> sa.Engine:
    engine = sa.create_engine(url, connect_args={"timeout": WAIT_S}, max_overflow=-1)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        # A power cut may lose the last commits, and damages nothing. The store is the truth.
        connection.execute("PRAGMA synchronous = NORMAL")

    return engine
