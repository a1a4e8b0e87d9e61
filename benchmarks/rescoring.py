"""Rescoring 10,000 stored runs under G2, applied, against one Dagster run for each.

The backfill is timed on a sample, half before the rescoring and half after, and scaled up. Its runs
share one process and one loaded job, so it is spared the worker that the daemon would start for
each partition.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.comparison import Comparison
from benchmarks.peak import peak_bytes
from benchmarks.stored_runs import stock
from prism_core.scoring.final import Rule
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_resources.store.schema import scores
from prism_services.grading.measurements import score_under
from prism_services.scoring.rescore import apply_rescoring, plan_rescoring
from prism_services.scoring.rescore_report import RescoreReport
from prism_services.scoring.score import record_score, scale_of

RUNS, SAMPLE, LIMIT_MB = 10_000, 10, 1000
G2 = Rule("benchmarks")


def measure() -> list[Comparison]:
    spawn = multiprocessing.get_context("spawn")  # so that the peak is the rescoring's own
    with tempfile.TemporaryDirectory() as home, ProcessPoolExecutor(1, spawn) as worker:
        platform = _platform(home)
        ids = stock(platform, scored=RUNS)
        backfill = _backfill(platform, ids[:SAMPLE])
        with platform.store.write() as tx:  # the sample's scores are out of date again
            tx.connection.execute(scores.update().values(scoring_mode="shadow"))
        seconds, peak_mb = worker.submit(_rescore, home).result()
        backfill += _backfill(platform, ids[-SAMPLE:])
        platform.store.close()
    work = f"rescore {RUNS:,} runs under G2, applied"
    return [
        Comparison(
            work=work,
            unit="CPU s",
            ours=seconds,
            baseline=RUNS * statistics.median(backfill),
            against=f"a Dagster run each, scaled up from {len(backfill)}",
        ),
        Comparison(
            work=f"{work}: peak memory",
            unit="MB",
            ours=peak_mb,
            baseline=LIMIT_MB,
            against="the limit",
        ),
    ]


def _platform(home: str) -> Platform:
    return Platform(Settings(home=Path(home), dev_epoch_seconds=3600))


def _rescore(home: str) -> tuple[float, float]:
    """CPU seconds to plan, report and apply, and the process's peak in MB."""
    platform, started = _platform(home), time.process_time()
    plan = plan_rescoring(platform)
    report = RescoreReport.of(plan, platform.settings)
    apply_rescoring(platform, plan)
    seconds = time.process_time() - started
    with platform.store.read() as tx:
        assert report.changed == RUNS and set(tx.scores.scales().values()) == {scale_of(G2)}
    platform.store.close()
    return seconds, peak_bytes(os.getpid()) / 1e6


def _backfill(platform: Platform, sample: list[str]) -> list[float]:
    """The CPU seconds of each partition's run, on an instance that keeps its records on disk."""
    import dagster as dg  # here, to keep it out of the worker

    @dg.asset(partitions_def=dg.DynamicPartitionsDefinition(name="submission"))
    def score(context: dg.AssetExecutionContext) -> None:
        with platform.store.write() as tx:
            row, run = tx.submissions.get(id := context.partition_key), tx.runs.latest(id)
            assert run and row.labels
            metrics, verdict = tx.runs.metrics_json(run.id), tx.runs.verdict(id, run.id)
            assert metrics and verdict
            scored = score_under(G2, id, metrics, verdict, require_private=False)
            record_score(tx, id, G2, scored, row.labels)

    job = dg.Definitions([score], jobs=[dg.define_asset_job("each")]).resolve_job_def("each")
    quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    times = []
    with (
        tempfile.TemporaryDirectory() as home,
        dg.DagsterInstance.local_temp(home, {"telemetry": {"enabled": False}}) as instance,
    ):
        instance.add_dynamic_partitions("submission", sample)
        for id in sample:
            started = time.process_time()
            job.execute_in_process(quiet, instance=instance, partition_key=id)
            times.append(time.process_time() - started)
    return times
