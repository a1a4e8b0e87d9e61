"""Real workers on a real Redis and PostgreSQL, one of them killed while it holds a chunk."""

import contextlib
import importlib.util
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time

import dagster as dg
import psycopg2
import pytest

from prism_assets.runtime.instance import DATABASE_VARIABLE, Instance
from prism_core.errors import OperatorFault
from prism_resources.settings import Settings, variable_name
from tests.conftest import skip_outside_ci
from tests.support import chunked
from tests.support.chunked import RULE, stored
from tests.support.postgres import _programs as programs
from tests.support.up import PRISM, free_ports

pytestmark = [pytest.mark.slow, pytest.mark.long, pytest.mark.timeout(900)]
DAGSTER = [sys.executable, "-P", "-m", "dagster"]
DEADLINE_S = 120
PASSWORD = secrets.token_hex(16)


def wait_for(look):
    deadline = time.monotonic() + DEADLINE_S
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Cluster(contextlib.ExitStack):
    """Every process has a working folder of its own."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.variables, self.workers = folder, {}, {}

    def start(self, *command, **variables):
        own = self.folder / f"process-{secrets.token_hex(4)}"
        own.mkdir()
        with (own / "output").open("w") as output:
            process = subprocess.Popen(
                command, cwd=own, env={**os.environ, **self.variables, **variables},
                stdout=output, stderr=output, start_new_session=True,
            )  # fmt: skip
        process.printed = (own / "output").read_text
        self.callback(self.kill, process)
        return process

    def kill(self, process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def celery(self):
        from prism_assets.runtime import celery_executor  # which needs the extra

        return celery_executor.make_app(
            celery_executor.app_args(Settings(celery_broker_url=self.url))
        )

    def add_worker(self):
        process = self.start(*PRISM, "worker")
        self.workers[f"prism-{process.pid}@{socket.gethostname()}"] = process


@pytest.fixture
def cluster(tmp_path):
    if not (shutil.which("redis-server") and importlib.util.find_spec("dagster_celery")):
        skip_outside_ci("needs the package redis-server, and PRISM's [celery] extra")
    with Cluster(tmp_path) as cluster:
        [cluster.port] = free_ports(1)
        options = ("--bind", "127.0.0.1", "--port", str(cluster.port), "--requirepass", PASSWORD)
        cluster.redis = cluster.start("redis-server", *options, "--save", "")
        wait_for(lambda: "Ready to accept" in cluster.redis.printed())
        cluster.url = f"redis://:{PASSWORD}@127.0.0.1:{cluster.port}/0"
        yield cluster


class Run:
    """Launched from Dagster's command line, and watched through its storage."""

    def __init__(self, cluster, dagster, *command):
        self.dagster, earlier = dagster, dagster.get_runs_count()
        code = ("-m", "prism_assets.definitions")
        self.process = cluster.start(*DAGSTER, *command, *code, **cluster.of_dagster)
        self.until(lambda: dagster.get_runs_count() > earlier)
        self.id = dagster.get_runs(limit=1)[0].run_id

    def until(self, look):
        def seen():
            assert self.process.poll() is None, self.process.printed()
            return look()

        return wait_for(seen)

    def succeeds(self):
        assert self.process.wait(DEADLINE_S) == 0, self.process.printed()

    def events(self, kind):
        logs = self.dagster.all_logs(self.id, of_type=dg.DagsterEventType[kind])
        return [each.dagster_event for each in logs]

    def steps(self, kind):
        return [event.step_key for event in self.events(kind)]

    def workers_of(self, step):
        events = (each for each in self.events("ENGINE_EVENT") if each.step_key == step)
        names = (each.engine_event_data.metadata.get("Celery worker") for each in events)
        return [name.value for name in names if name]


@pytest.fixture
def shared_platform(cluster, postgres_url, tmp_path):
    platform = chunked.corrected_field(tmp_path / "shared", 4, database_url=postgres_url)
    settings = chunked.SETTINGS | {
        "home": platform.home.root,
        "database_url": postgres_url,
        "rescore_chunk_runs": 2,
        "celery_broker_url": cluster.url,
    }
    cluster.variables = {variable_name(name): str(value) for name, value in settings.items()}
    return platform


@pytest.fixture
def dagster(cluster, shared_platform, monkeypatch):
    """The scheduler's lock is held throughout, as `prism up` would hold it."""
    monkeypatch.setenv(DATABASE_VARIABLE, "")  # so that it is unset again afterwards
    with Instance(shared_platform) as ours, dg.DagsterInstance.from_config(str(ours.home)) as found:
        found.add_dynamic_partitions("rule", [RULE])
        found.get_runs_count()
        url = os.environ.pop(DATABASE_VARIABLE)  # workers must find it for themselves
        cluster.of_dagster = {DATABASE_VARIABLE: url, "DAGSTER_HOME": str(ours.home)}
        yield found


def lose_a_worker(cluster, run, database_url):
    """Chunks wait at a locked table, so the worker is sure to die with one in hand."""

    def under_way():
        return set(run.steps("STEP_START")) - set(run.steps("STEP_SUCCESS"))

    run.until(lambda: run.steps("STEP_SUCCESS"))
    with contextlib.closing(psycopg2.connect(database_url)) as connection:
        connection.cursor().execute("LOCK TABLE run_metrics")
        run.until(lambda: len(under_way()) == 2)
        lost = min(under_way())
        assert "_chunk[" in lost
        cluster.kill(cluster.workers.pop(run.workers_of(lost)[0]))
        # Meanwhile the other holds its chunk for as long, and must not be taken for dead.
        run.until(lambda: "is sent again" in run.process.printed())
    run.succeeds()
    assert run.workers_of(lost)[1:] == list(cluster.workers)
    assert sorted(run.steps("STEP_START")) == sorted([lost, *run.steps("STEP_SUCCESS")])


def test_a_killed_worker_changes_no_result(
    cluster, dagster, shared_platform, postgres_url, tmp_path
):
    alone, before = chunked.corrected_field(tmp_path / "alone", 4), stored(shared_platform)
    cluster.add_worker()
    cluster.add_worker()
    lose_a_worker(cluster, Run(cluster, dagster, "job", "execute", "-j", "regrade"), postgres_url)
    chunked.regrade_one_by_one(alone)
    assert (regraded := stored(shared_platform)) == stored(alone) != before

    cluster.add_worker()
    partition = ("--tags", f'{{"dagster/partition": "{RULE}"}}')
    run = Run(cluster, dagster, "job", "execute", "-j", "rescore", *partition)
    lose_a_worker(cluster, run, postgres_url)
    chunked.rescore_whole(alone)
    assert stored(shared_platform) == stored(alone) != regraded

    dump = subprocess.check_output([programs() / "pg_dump", postgres_url])
    assert b"lost its worker" in dump
    files = [each for each in tmp_path.rglob("*") if each.is_file()]
    for secret in (PASSWORD.encode(), f"127.0.0.1:{cluster.port}".encode()):
        assert secret not in dump
        assert [each for each in files if secret in each.read_bytes()] == []


def test_a_backfill_goes_to_workers_and_an_ended_run_does_not(cluster, dagster, shared_platform):
    from prism_assets.runtime import celery_executor

    ended = Run(cluster, dagster, "job", "execute", "-j", "regrade")
    with cluster.celery() as app:
        ended.until(lambda: celery_executor.queued(app))
    cluster.kill(ended.process)
    dagster.report_run_canceled(dagster.get_run_by_id(ended.id))

    cluster.add_worker()
    backfill = Run(
        cluster, dagster, "asset", "materialize", "--select", "rescoring", "--partition", RULE
    )
    backfill.succeeds()
    assert backfill.workers_of("rescoring.apply_scores") == list(cluster.workers)
    assert dagster.get_run_by_id(backfill.id).tags["prism/fans_out"] == "true"
    assert dagster.get_materialized_partitions(dg.AssetKey("rescoring")) == {RULE}
    assert ended.steps("STEP_START") == []


def test_waiting_has_its_limits(cluster, monkeypatch):
    from prism_assets.runtime import celery_executor

    def wait(queue):
        step = celery_executor.Delivery(
            lambda: app.send_task("a step", queue=queue),
            celery_executor.RollCall(),
            warnings.append,
            "x",
        )
        wait_for(step.ready)

    warnings = []
    monkeypatch.setattr(celery_executor, "ROLL_CALL_PERIOD_S", 0)
    monkeypatch.setattr(celery_executor, "LOST_AFTER_S", 0.5)
    with cluster.celery() as app:
        with pytest.raises(OperatorFault, match="lost its worker 3 times"):
            wait("nowhere")  # as if taken: it is neither in the queue nor held
        monkeypatch.setattr(celery_executor, "NO_WORKER_AFTER_S", 3)
        with pytest.raises(OperatorFault, match="no worker has answered"):
            wait(celery_executor.QUEUE)
    assert len(warnings) == 2


def test_a_worker_says_what_it_lacks_and_quotes_no_url(cluster, tmp_path):
    address = f"127.0.0.1:{cluster.port}"
    for url, cause in {
        "": "workers need PRISM_CELERY_BROKER_URL",
        f"amqp://:{PASSWORD}@{address}": "is not a URL like redis://",
        f"redis://:not-{PASSWORD}@{address}": "AuthenticationError",
        f"redis://:{PASSWORD}@{address}": "has no Dagster instance",
    }.items():
        process = cluster.start(*PRISM, "worker", PRISM_CELERY_BROKER_URL=url)
        assert process.wait(DEADLINE_S) == 1
        [line] = process.printed().splitlines()
        assert cause in line and PASSWORD not in line


def test_losing_redis_fails_the_run_and_quotes_no_url(cluster, dagster, postgres_url):
    cluster.add_worker()
    [worker] = cluster.workers.values()
    run = Run(cluster, dagster, "job", "execute", "-j", "regrade")
    run.until(lambda: run.steps("STEP_SUCCESS"))
    cluster.kill(cluster.redis)
    assert run.process.wait(DEADLINE_S) == 1
    dump = subprocess.check_output([programs() / "pg_dump", postgres_url], text=True)
    assert "cannot use the Redis of PRISM_CELERY_BROKER_URL" in dump
    assert f"127.0.0.1:{cluster.port}" not in dump
    assert PASSWORD not in dump + run.process.printed() + worker.printed()


def test_a_cancelled_run_waits_for_no_step_that_no_worker_has_taken(cluster):
    from celery.exceptions import TaskRevokedError

    from prism_assets.runtime.celery_executor import Delivery, RollCall

    with cluster.celery() as app:
        delivery = Delivery(lambda: app.send_task("a step"), RollCall(), pytest.fail, "key")
        assert not delivery.ready()
        delivery.revoke()
        assert delivery.ready()
        with pytest.raises(TaskRevokedError):
            delivery.get()
