"""What the launcher makes of its workers. `test_up.py` and the soak have it launch real runs."""

import signal
import subprocess

import dagster as dg
import psutil
import pytest
from dagster._core.launcher import WorkerStatus

from prism_assets.definitions import defs
from prism_assets.runtime import launcher
from prism_assets.runtime.instance import Instance

pytestmark = pytest.mark.slow


@pytest.fixture
def instance(platform):
    with Instance(platform) as ours, dg.DagsterInstance.from_config(str(ours.home)) as instance:
        yield instance


def started(instance, identity):
    return instance.create_run_for_job(
        defs.resolve_job_def("publish_lake"),
        status=dg.DagsterRunStatus.STARTED,
        tags={launcher.WORKER_TAG: identity},
    )


def test_a_run_lives_as_long_as_its_own_process(instance):
    def health(run):
        return instance.run_launcher.check_run_worker_health(run).status

    with subprocess.Popen(["sleep", "600"]) as worker:
        run = started(instance, launcher._identity(psutil.Process(worker.pid)))
        with_its_id_used_again = started(instance, f"{worker.pid}/0.0")
        assert health(run) is WorkerStatus.RUNNING
        assert health(with_its_id_used_again) is WorkerStatus.NOT_FOUND

        assert instance.run_launcher.terminate(with_its_id_used_again.run_id)
        assert instance.get_run_by_id(with_its_id_used_again.run_id).is_finished
        assert worker.poll() is None
        worker.send_signal(signal.SIGKILL)
    assert health(run) is WorkerStatus.NOT_FOUND
