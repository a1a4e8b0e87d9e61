"""Pruning Dagster's history, and the sensors' rest, on the instance that `prism up` makes."""

import logging
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
from dagster._core.definitions.run_request import InstigatorType
from dagster._core.scheduler.instigation import TickData, TickStatus

from prism_assets.attempts import WORK_TAG, Attempts
from prism_assets.definitions import defs
from prism_assets.resources import resources_of
from prism_assets.runtime import history, resting, sqlite_storage
from prism_assets.runtime.instance import QUIET, Instance
from prism_core.lifecycle import Status
from prism_core.outcome import Score
from tests.support.rows import ALICE, add_row, add_scored

pytestmark = pytest.mark.slow

RunStatus = dg.DagsterRunStatus
NOW = datetime.now(UTC)


@dg.asset(partitions_def=dg.StaticPartitionsDefinition(["a", "b"]))
def thing():
    return dg.MaterializeResult()


@pytest.fixture
def instance(platform):
    with Instance(platform) as ours, dg.DagsterInstance.from_config(str(ours.home)) as instance:
        yield instance


def record(instance, job_name, work, status):
    run = dg.DagsterRun(job_name=job_name, status=status, tags={WORK_TAG: work})
    return instance.add_run(run).run_id


def add_tick(instance, moment):
    data = TickData("origin", "lake", InstigatorType.SENSOR, TickStatus.SKIPPED, moment.timestamp())
    instance.create_tick(data._replace(selector_id="selector"))


class TestOnBothDatabases:
    @pytest.fixture
    def platform(self, make_platform, database_url, monkeypatch):
        monkeypatch.setenv("DAGSTER_DATABASE_URL", "")  # so that it is removed afterwards
        return make_platform(BASE_DATABASE_URL=database_url)

    def test_old_runs_go_but_for_what_is_shown_or_counted(self, instance, platform):
        replaced, *latest = (
            dg.materialize([thing], partition_key=key, instance=instance, run_config=QUIET).run_id
            for key in "aab"
        )
        failing = [
            record(instance, "emit_epoch", "epoch/1/0", RunStatus.FAILURE) for _ in range(13)
        ]
        built = record(instance, "build_pack", "pack/public_dev", RunStatus.SUCCESS)
        queued = record(instance, "reconcile_pods", "reconcile/2", RunStatus.STARTED)
        record(instance, "reconcile_pods", "reconcile/1", RunStatus.FAILURE)
        for status in (RunStatus.FAILURE, RunStatus.SUCCESS):
            record(instance, "rent_pod", "id/0/rent", status)
        for days in (40, 20):
            add_tick(instance, NOW - timedelta(days=days))

        assert history.prune_history(instance, keep_days=30, since=None) == (0, 1)
        assert history.prune_history(instance, keep_days=-1, since=None, dry_run=True) == (6, 1)
        assert history.prune_history(instance, keep_days=-1, since=None) == (6, 1)
        assert set(instance.get_run_ids()) == {*latest, failing[0], *failing[3:], built, queued}
        assert not [*platform.home.dagster.rglob(f"{replaced}*.db*")]
        assert instance.all_logs(replaced) == [] and instance.get_ticks("origin", "selector") == []
        assert instance.get_materialized_partitions(thing.key) == {"a", "b"}
        assert Attempts.of(instance, "pack/public_dev").succeeded


def test_the_job_leaves_earlier_history_unless_asked(instance, platform, make_platform):
    earlier = record(instance, "reconcile_pods", "reconcile/1", RunStatus.SUCCESS)
    add_tick(instance, NOW - timedelta(days=400))
    (platform.home.dagster / "prunable-since").write_text(datetime.now(UTC).isoformat())

    def prune(**form):
        defs.resolve_job_def("prune").execute_in_process(
            run_config={**QUIET, "ops": {"old_history": {"config": form}}},
            instance=instance,
            resources=resources_of(make_platform(keep_history_days=1e-9)),
        )
        return instance.has_run(earlier), len(instance.get_ticks("origin", "selector"))

    assert prune() == (True, 1)
    assert prune(earlier_releases=True) == (False, 0)


def test_sensors_rest_only_while_nothing_is_written_or_awaited(instance, platform, monkeypatch):
    clock = type("Clock", (), {"now": 100.0, "monotonic": lambda self: self.now})()
    monkeypatch.setattr(resting, "time", clock)
    rest = resting.Rest(platform, instance)

    def after(seconds):
        clock.now += seconds
        return rest.interval_s("intake")

    assert [after(5), after(30)] == [0, 60]
    add_scored(platform.store, ALICE, Score(1), status=Status.TERMINATED)
    assert [after(5), after(5), after(30)] == [0, 0, 60]
    failed = record(instance, "emit_epoch", "epoch/1/0", RunStatus.FAILURE)
    assert [after(5), after(30)] == [0, 0]
    instance.delete_run(failed)
    assert after(30) == 60
    with platform.store.write() as tx:
        add_row(tx)
    assert [after(5), after(600)] == [0, 0]


def test_only_the_lines_of_an_idle_tick_are_left_out_of_the_log():
    lines = {
        "Checking for new runs for sensor: lake": False,
        "Sensor lake skipped: The lake is up to date.": False,
        "Launching run for lake": True,
        "Sensor tick caught an error": True,
    }
    assert {line: resting.is_news(logging.makeLogRecord({"msg": line})) for line in lines} == lines


def test_a_process_keeps_nothing_for_each_run_whose_log_it_has_opened(instance, monkeypatch):
    monkeypatch.setattr(sqlite_storage, "KNOWN_LOGS", 3)
    exit_handlers = []
    monkeypatch.setattr("atexit.register", exit_handlers.append)
    runs = [instance.add_run(dg.DagsterRun(job_name="job")) for _ in range(8)]
    for run in runs * 2:
        instance.report_engine_event("hello", run)
    assert [len(instance.all_logs(run.run_id)) for run in runs] == [2] * 8
    assert exit_handlers == []
    assert len(instance.event_log_storage._initialized_dbs) <= 3
