"""The reconciler."""

import time

import dagster as dg

from prism_assets.shared import PlatformParam
from prism_resources.dagster import RUN_LEASE_S, run_lease
from prism_resources.platform import Platform
from prism_services.runs.reconcile import reconcile

LISTING_PERIOD_S = 300
"""Providers limit how often an account may call them."""


@dg.sensor(
    minimum_interval_seconds=15,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Ends Dagster runs whose worker died, deletes stray pods, and tends payers' keys.",
)
def reconciler(context: dg.SensorEvaluationContext, platform: PlatformParam) -> dg.SkipReason:
    ended = _end_dead_runs(context.instance, platform)
    if time.time() >= float(context.cursor or 0):
        reconcile(platform)
        context.update_cursor(str(time.time() + LISTING_PERIOD_S))
    return dg.SkipReason(f"It launches nothing. Dead runs ended: {ended}.")


def _end_dead_runs(instance: dg.DagsterInstance, platform: Platform) -> int:
    """By lease, under any launcher. Ours notices sooner, but Dagster's default one never does."""
    started = instance.get_run_records(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED]))
    with platform.store.read() as tx:
        dead = [
            record.dagster_run
            for record in started
            if time.time() - (record.start_time or 0) > RUN_LEASE_S
            and not tx.leases.is_held(run_lease(record.dagster_run.run_id))
        ]
    for run in dead:
        instance.report_run_failed(run, "Its worker is gone: its lease in the store has lapsed.")
    return len(dead)
