"""A run launcher that forks each run from a process which has loaded the definitions already.

Dagster's default one starts a new interpreter for each run, which costs more than most of our
steps, and it never notices that a worker was killed.
"""

import contextlib
import multiprocessing
import signal
import threading
from collections.abc import Mapping
from typing import Any, Self

import dagster as dg
import psutil
from dagster._core.launcher import CheckRunHealthResult, LaunchRunContext, RunLauncher, WorkerStatus
from dagster._grpc.types import ExecuteRunArgs
from dagster._serdes import ConfigurableClass, ConfigurableClassData, serialize_value

WORKER_TAG = ".dagster/prism_worker"
"""Its process id and start time, since an id alone is used again."""


class ForkingLauncher(RunLauncher[dg.DagsterInstance], ConfigurableClass):
    """Runs stay on the daemon's machine. New code reaches them when the daemon is restarted."""

    def __init__(self, inst_data: ConfigurableClassData | None = None) -> None:
        self._inst_data = inst_data
        self._forks = multiprocessing.get_context("forkserver")
        self._forks.set_forkserver_preload(["prism_assets.runtime.preloaded"])
        self._starting = threading.Lock()
        super().__init__()  # type: ignore[no-untyped-call]

    @property
    def inst_data(self) -> ConfigurableClassData | None:
        return self._inst_data

    @classmethod
    def config_type(cls) -> dict[str, Any]:
        return {}

    @classmethod
    def from_config_value(
        cls, inst_data: ConfigurableClassData, config_value: Mapping[str, Any]
    ) -> Self:
        return cls(inst_data)

    def launch_run(self, context: LaunchRunContext) -> None:
        run_id = context.dagster_run.run_id
        assert context.job_code_origin is not None
        arguments = ExecuteRunArgs(context.job_code_origin, run_id, self._instance.get_ref())
        process = self._forks.Process(target=_execute, args=[serialize_value(arguments)])
        with self._starting:
            process.start()
        self._instance.add_run_tags(run_id, {WORKER_TAG: _identity(psutil.Process(process.pid))})

    def terminate(self, run_id: str) -> bool:
        run = self._instance.get_run_by_id(run_id)
        if run is None or run.is_finished:
            return False
        self._instance.report_run_canceling(run)
        if worker := _worker(run):
            worker.send_signal(signal.SIGINT)
        else:
            self._instance.report_run_canceled(run)
        return True

    @property
    def supports_check_run_worker_health(self) -> bool:
        return True

    def check_run_worker_health(self, run: dg.DagsterRun) -> CheckRunHealthResult:
        if WORKER_TAG in run.tags and _worker(run) is None:
            return CheckRunHealthResult(WorkerStatus.NOT_FOUND, "its process is gone")
        return CheckRunHealthResult(WorkerStatus.RUNNING)


def _execute(arguments: str) -> None:
    from dagster._cli.api import execute_run_command

    execute_run_command([arguments])


def _identity(process: psutil.Process) -> str:
    return f"{process.pid}/{process.create_time() - psutil.boot_time():.1f}"


def _worker(run: dg.DagsterRun) -> psutil.Process | None:
    identity = run.tags.get(WORKER_TAG, "")
    with contextlib.suppress(psutil.Error, ValueError):
        process = psutil.Process(int(identity.partition("/")[0]))
        if _identity(process) == identity and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None
