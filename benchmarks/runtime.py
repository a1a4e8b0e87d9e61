"""PRISM's run launcher and PostgreSQL storage, each against the one that Dagster ships.

A real `prism up` on PostgreSQL screens and rejects some patches, which takes one short run each.
"""

import contextlib
import tempfile
import time
from pathlib import Path

import psycopg2
import yaml

from benchmarks.comparison import Comparison
from prism_assets.runtime.instance import DATABASE_VARIABLE
from prism_core.sr25519 import Keypair
from tests.support.postgres import Postgres
from tests.support.toys import toy
from tests.support.up import Up

PATCHES = 12
DEFAULT_LAUNCHER = {"run_launcher": {"module": "dagster", "class": "DefaultRunLauncher"}}
STOCK_STORAGE = {
    "storage": {"custom": None, "postgres": {"postgres_url": {"env": DATABASE_VARIABLE}}}
}


def measure() -> list[Comparison]:
    ours, launcher, storage = map(_flood, ({}, DEFAULT_LAUNCHER, STOCK_STORAGE))
    figures = [
        ("time", "s", ours[0], launcher[0], "Dagster's default launcher"),
        ("time", "s", ours[0], storage[0], "Dagster's PostgreSQL storage"),
        ("connections", "opened", ours[1], storage[1], "Dagster's PostgreSQL storage"),
    ]
    return [
        Comparison(
            work=f"{what} to screen {PATCHES} patches",
            unit=unit,
            ours=a,
            baseline=b,
            against=against,
        )
        for what, unit, a, b, against in figures
    ]


def _flood(overrides: dict[str, object]) -> tuple[float, int]:
    """Returns the seconds and the database connections that the patches took."""
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        url = f"{postgres.url}/postgres"
        up = Up(Path(folder), database_url=url, source_screens=True, dev_epoch_seconds=3600)
        up.home.mkdir()
        (up.home / "overrides.dagster.yaml").write_text(yaml.safe_dump(overrides))
        with up, contextlib.closing(psycopg2.connect(url)) as db:
            db.autocommit = True

            def count(query: str) -> int:
                with db.cursor() as cursor:
                    cursor.execute(query)
                    return int(cursor.fetchone()[0])

            up.wait_until_ready()
            settled = (
                "SELECT (count(*) > 3 AND bool_and(status = 'SUCCESS'))::int FROM dagster.runs"
            )
            up.wait_for("the daemon's first runs", lambda: count(settled))
            sessions = "SELECT sum(sessions) FROM pg_stat_database"
            before, started = count(sessions), time.monotonic()
            for number in range(PATCHES):
                up.post(Keypair.generate(), toy(f"print('METRICS_JSON={number}')"))
            rejected = "SELECT count(*) FROM submissions WHERE status = 'rejected'"
            up.wait_for("every verdict", lambda: count(rejected) == PATCHES)
            return time.monotonic() - started, count(sessions) - before
