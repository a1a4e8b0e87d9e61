"""A clock that is stepped back two hours stops neither the daemon, a sensor nor a retry."""

import logging
import time
from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.scheduler.instigation import SensorInstigatorData
from dagster._daemon import sensor as daemon

from prism_assets.attempts import Attempts
from prism_assets.runtime import clock_steps, resting

TWO_HOURS_S = 7200


def test_only_a_long_step_back_ends_the_wait(monkeypatch):
    steps, clock = iter([0, TWO_HOURS_S, -20, -20, -TWO_HOURS_S]), {"wall": 1e9, "steady": 0}

    def sleep(seconds):
        clock["wall"] += seconds + next(steps)
        clock["steady"] += seconds

    fake = SimpleNamespace(
        sleep=sleep, time=lambda: clock["wall"], monotonic=lambda: clock["steady"]
    )
    monkeypatch.setattr(clock_steps, "time", fake)
    assert clock_steps.wait_for_a_step_back() == TWO_HOURS_S


@pytest.mark.parametrize(("ago_s", "waits"), [(0, True), (900, False), (-TWO_HOURS_S, False)])
def test_a_sensor_waits_only_after_a_recent_tick(monkeypatch, ago_s, waits):
    monkeypatch.setattr(daemon, "is_under_min_interval", daemon.is_under_min_interval)
    monkeypatch.setattr(logging.getLogger("dagster.daemon.SensorDaemon"), "filters", [])
    monkeypatch.setattr(dg.DagsterInstance, "get", lambda: None)
    monkeypatch.setattr(resting, "Rest", lambda *_: SimpleNamespace(interval_s=lambda name: 0))
    resting.install()
    state = SimpleNamespace(instigator_data=SensorInstigatorData(time.time() - ago_s))
    sensor = SimpleNamespace(name="epochs", min_interval_seconds=600)
    assert daemon.is_under_min_interval(state, sensor) is waits


@pytest.mark.parametrize(("ago_s", "waits"), [(0, True), (900, False), (-TWO_HOURS_S, False)])
def test_a_retry_waits_only_after_a_recent_failure(ago_s, waits):
    run = dg.DagsterRun(job_name="emit_epoch", status=dg.DagsterRunStatus.FAILURE)
    failure = SimpleNamespace(dagster_run=run, end_time=time.time() - ago_s)
    assert Attempts("epoch/1/0", [failure] * 8).is_ready is not waits
