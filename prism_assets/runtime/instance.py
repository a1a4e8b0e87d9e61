"""The Dagster instance of a PRISM home, and running its jobs without the daemon."""

import json
import os
import re
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import dagster as dg

from prism_assets import partitions
from prism_core.errors import OperatorFault
from prism_resources.platform import Platform

POLL_S = 0.5
LOCATION = "prism"
CODE = ("--module-name", "prism_assets.definitions", "--location-name", LOCATION)
DATABASE_VARIABLE = "DAGSTER_DATABASE_URL"
ON_POSTGRES = f"""
# PRISM sets this variable from BASE_DATABASE_URL. Remove the block to go back to SQLite.
storage:
  custom:
    module: prism_assets.runtime.storage
    class: PooledStorage
    config:
      postgres_url:
        env: {DATABASE_VARIABLE}
"""
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
UNDER_WAY = [
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]


def export_database_url(platform: Platform) -> str | None:
    """None on SQLite. Dagster has a `runs` table too, so it gets a schema of its own."""
    if platform.store.dialect != "postgresql":
        return None
    os.environ[DATABASE_VARIABLE] = url = platform.store.schema_url("dagster")
    return url


class Instance:
    """For the one process that schedules a home. Raises OperatorFault if there is another."""

    def __init__(self, platform: Platform) -> None:
        self.home = platform.home / "dagster"
        self._platform = platform
        self._lock = platform.lock("scheduler", timeout_s=0)

    def __enter__(self) -> Self:
        try:
            self._lock.acquire()
        except TimeoutError:
            message = f"`prism up` or `prism demo` is already running on {self._platform.home}"
            raise OperatorFault(f"{message}; stop it, or set another PRISM_HOME") from None
        self.home.mkdir(exist_ok=True)
        if not (self.home / "dagster.yaml").exists():
            shutil.copyfile(Path(__file__).with_name("dagster.yaml"), self.home / "dagster.yaml")
        self._share_the_database()
        self._dagster = dg.DagsterInstance.from_config(str(self.home))
        self.cancel_runs_under_way()
        return self

    def cancel_runs_under_way(self) -> None:
        """Once no daemon runs: what the last one left would hold up its work, and look failed."""
        with self._platform.store.read():  # Dagster would retry for long, and then raise its own
            runs = self._dagster.get_runs(dg.RunsFilter(statuses=UNDER_WAY))
        for run in runs:
            self._dagster.report_run_canceled(run, "PRISM was stopped while this ran.")

    def _share_the_database(self) -> None:
        path = self.home / "dagster.yaml"
        if url := export_database_url(self._platform):
            from prism_assets.runtime.storage import make_tables

            make_tables(url)
            if not re.search("^storage:", text := path.read_text(), re.MULTILINE):
                path.write_text(text + ON_POSTGRES)

    def __exit__(self, *_: object) -> None:
        self._dagster.dispose()
        self._lock.release()

    def write_workspace(self, code_socket: Path) -> Path:
        """For the UI and the daemon. A code server of the daemon's own would be replaced each
        minute, and with it the threads that watch pods, however long a download they were in.
        """
        server = {"socket": str(code_socket), "location_name": LOCATION}
        path = self.home / "workspace.yaml"
        path.write_text(json.dumps({"load_from": [{"grpc_server": server}]}))
        return path

    def run(self, job_name: str, partition_key: str | None = None, **config: object) -> None:
        """Run a job in this process. Keywords are assets' names, each with that asset's config."""
        from prism_assets.definitions import defs  # `prism up` leaves this to its children

        job = defs.resolve_job_def(job_name)
        if partition_key and job.partitions_def in (partitions.submissions, partitions.epochs):
            assert isinstance(job.partitions_def, dg.DynamicPartitionsDefinition)
            self._dagster.add_dynamic_partitions(str(job.partitions_def.name), [partition_key])
        job.execute_in_process(
            run_config={**QUIET, "ops": {name: {"config": each} for name, each in config.items()}},
            instance=self._dagster,
            partition_key=partition_key,
            resources={"platform": self._platform},
        )

    def finish_submissions(self, on_wait: Callable[[], None] = lambda: None) -> None:
        """Do what the sensors would, without their delays, until every submission has ended."""
        from prism_assets.submissions.jobs import JOB_NAMES
        from prism_services.runs.schedule import due_to_start, poll_pods

        while True:
            for due in (*poll_pods(self._platform), *due_to_start(self._platform)):
                self.run(JOB_NAMES[due.step], due.submission.id)
            with self._platform.store.read() as tx:
                if not any(
                    n for status, n in tx.submissions.counts().items() if not status.is_final
                ):
                    return
            on_wait()
            time.sleep(POLL_S)
