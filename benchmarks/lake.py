"""An aggregate over 10,000 runs' metrics, against DuckDB reading one Parquet file a run."""

import math
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet

from benchmarks.comparison import Comparison
from prism_core.submission import Json
from prism_resources.lake import VIEWS, Lake
from prism_resources.store.exports import SOURCES

RUNS, KEYS, REPEATS = 10_000, 60, 3
QUERY = "SELECT key, count(*) AS n, avg(value) AS mean FROM run_metrics GROUP BY key ORDER BY key"


def measure() -> list[Comparison]:
    with tempfile.TemporaryDirectory() as name:
        lake, apart = Lake(Path(name, "lake")), Path(name)
        schema = VIEWS["run_metrics"].schema
        for run in range(RUNS):
            table = pa.Table.from_pylist(_rows(run), schema)
            pyarrow.parquet.write_table(table, apart / f"{run}.parquet")
        lake.refresh(
            "run_metrics",
            map(str, range(RUNS)),
            lambda runs: ((run, row) for run in runs for row in _rows(int(run))),
            keys_a_file=SOURCES["run_metrics"].keys_a_file,
        )
        lake.write_database()

        def a_file_a_run() -> pa.Table:
            with duckdb.connect() as db:
                db.read_parquet(str(apart / "*.parquet")).create_view("run_metrics")
                return db.sql(QUERY).to_arrow_table()

        def from_the_database() -> pa.Table:
            with duckdb.connect(lake.database, read_only=True) as db:
                return db.sql(QUERY).to_arrow_table()

        baseline, expected = _timed(a_file_a_run)
        ways = {"Parquet": lambda: lake.query(QUERY), "prism.duckdb": from_the_database}
        found = {way: _timed(work) for way, work in ways.items()}
    for _, table in found.values():
        assert table["n"].to_pylist() == [RUNS] * KEYS
        assert all(map(math.isclose, table["mean"].to_pylist(), expected["mean"].to_pylist()))
    return [
        Comparison(
            work=f"mean of {KEYS} metrics over {RUNS:,} runs, from {way}",
            unit="CPU s",
            ours=seconds,
            baseline=baseline,
            against="one Parquet file a run",
        )
        for way, (seconds, _) in found.items()
    ]


def _rows(run: int) -> list[Json]:
    rng = random.Random(run)
    shared = {"submission_id": rng.randbytes(32).hex(), "run_id": run, "zone": "a"}
    return [{**shared, "key": f"org.metric_{n}", "value": rng.random()} for n in range(KEYS)]


def _timed(work: Callable[[], pa.Table]) -> tuple[float, pa.Table]:
    """Each repeat connects anew."""
    times = []
    for _ in range(REPEATS):
        started = time.process_time()
        table = work()
        times.append(time.process_time() - started)
    return statistics.median(times), table
