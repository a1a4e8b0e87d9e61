"""Dagster's PostgreSQL storage, with its connections kept.

The stock one connects anew for each statement, which costs the server more than all else we ask.
"""

import functools
from typing import Any, Self

import sqlalchemy as sa
from dagster._serdes import ConfigurableClassData
from dagster_postgres import DagsterPostgresStorage
from dagster_postgres.utils import pg_url_from_config


class PooledStorage(DagsterPostgresStorage):
    """Each run and each tick opens one, so it leaves making the tables to `make_tables`."""

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData | None, config_value: Any) -> Self:
        url = pg_url_from_config(config_value)
        storage = cls(url, should_autocreate_tables=False, inst_data=inst_data)
        for part in (storage._run_storage, storage._event_log_storage, storage._schedule_storage):
            part._engine = _engine(url)
        return storage


def make_tables(url: str) -> None:
    DagsterPostgresStorage(url)


@functools.cache
def _engine(url: str) -> sa.Engine:
    return sa.create_engine(
        url, isolation_level="AUTOCOMMIT", pool_pre_ping=True, pool_size=4, max_overflow=-1
    )
