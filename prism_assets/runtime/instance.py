"""The Dagster instance of a PRISM home, and running its jobs without the daemon."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import dagster as dg
import yaml

from prism_assets import partitions
from prism_assets.runtime import sqlite_storage
from prism_assets.runtime.history import prunable_since
from prism_core.errors import OperatorFault, PrismError
from prism_core.submission import Json
from prism_resources.files import write_file
from prism_resources.platform import Platform
from prism_resources.store import Store

POLL_S = 0.5
WORKSPACE = Path(__file__).parent.with_name("workspace.yaml")
_LOCATION = yaml.safe_load(WORKSPACE.read_bytes())["load_from"][0]["python_module"]
CODE = ("--module-name", _LOCATION["module_name"], "--location-name", _LOCATION["location_name"])
"""The arguments of the code server."""
HEADER = "# PRISM writes this file at each start. Put your changes in {}.\n"
DATABASE_VARIABLE = "DAGSTER_DATABASE_URL"
ON_POSTGRES = {
    "custom": {
        "module": "prism_assets.runtime.storage",
        "class": "PooledStorage",
        "config": {"postgres_url": {"env": DATABASE_VARIABLE}},
    }
}
ON_SQLITE = {"module": sqlite_storage.__name__, "class": "PooledSqliteStorage"}
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
UNDER_WAY = [
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]


def export_database_url(store: Store) -> str | None:
    """Returns None on SQLite. Dagster has a `runs` table too, so it gets a schema of its own."""
    if store.dialect != "postgresql":
        return None
    os.environ[DATABASE_VARIABLE] = url = store.schema_url("dagster")
    return url


def _overridden(config: Json, overrides: Json) -> Json:
    """Returns the config with each overridden value replaced. A null removes its key."""
    merged = dict(config)
    for key, value in overrides.items():
        is_section = isinstance(value, dict) and isinstance(config.get(key), dict)
        merged[key] = _overridden(config[key], value) if is_section else value
    return {key: value for key, value in merged.items() if value is not None}


class Instance:
    """For the one process that schedules a home. Raises OperatorFault if there is another."""

    def __init__(self, platform: Platform) -> None:
        self.home = platform.home.dagster
        self._platform = platform
        self._lock = platform.home.lock("scheduler", timeout_s=0)

    def __enter__(self) -> Self:
        try:
            self._lock.acquire()
        except TimeoutError:
            message = f"`prism up` or `prism demo` is already running on {self._platform.home.root}"
            raise OperatorFault(f"{message}; stop it, or set another PRISM_HOME") from None
        self.home.mkdir(exist_ok=True)
        prunable_since(self.home)
        self._write_config()
        try:
            self._dagster = dg.DagsterInstance.from_config(str(self.home))
        except dg.DagsterInvalidConfigError as error:
            cause = error.errors[0].message if error.errors else str(error)
            raise PrismError(f"{self._platform.home.dagster_overrides}: {cause[:300]}") from None
        self.cancel_runs_under_way()
        return self

    def _write_config(self) -> None:
        """Writes dagster.yaml. The operator's overrides are laid over it, key by key."""
        path, overrides = self.home / "dagster.yaml", self._platform.home.dagster_overrides
        config = yaml.safe_load(Path(__file__).with_name("dagster.yaml").read_bytes())
        if url := export_database_url(self._platform.store):
            from prism_assets.runtime.storage import make_tables

            make_tables(url)
            config["storage"] = ON_POSTGRES
        if overrides.exists():
            try:
                config = _overridden(config, yaml.safe_load(overrides.read_bytes()) or {})
            except (yaml.YAMLError, AttributeError):
                raise PrismError(f"{overrides} is not a YAML mapping") from None
        if "storage" not in config:
            sqlite_storage.make_tables(str(self.home))
            config["storage"] = {"custom": {**ON_SQLITE, "config": {"base_dir": str(self.home)}}}
        header = HEADER.format(f"../{overrides.name}")
        if path.exists() and not path.read_bytes().startswith(header.encode()):
            path.replace(path.with_suffix(".yaml.replaced"))  # somebody else wrote it
        write_file(path, (header + yaml.safe_dump(config)).encode())

    def cancel_runs_under_way(self) -> None:
        """Once no daemon runs: what the last one left would hold up its work, and look failed."""
        with self._platform.store.read():  # Dagster would retry for long, and then raise its own
            runs = self._dagster.get_runs(dg.RunsFilter(statuses=UNDER_WAY))
        for run in runs:
            self._dagster.report_run_canceled(run, "PRISM was stopped while this ran.")

    def __exit__(self, *_: object) -> None:
        self._dagster.dispose()
        self._lock.release()

    def write_workspace(self, code_socket: Path) -> Path:
        """Points the UI and the daemon at one code server for WORKSPACE, as `dagster dev` does."""
        server = {"socket": str(code_socket), "location_name": CODE[-1]}
        path = self.home / "workspace.yaml"
        path.write_text(json.dumps({"load_from": [{"grpc_server": server}]}))
        return path

    def run(self, job_name: str, partition_key: str | None = None, **config: object) -> None:
        """Run a job in this process. Keywords are assets' names, each with that asset's config."""
        # Imported late, because `prism up` leaves the definitions to its children.
        from prism_assets.definitions import defs
        from prism_assets.resources import resources_of

        job = defs.resolve_job_def(job_name)
        if partition_key and job.partitions_def in (partitions.submissions, partitions.epochs):
            assert isinstance(job.partitions_def, dg.DynamicPartitionsDefinition)
            self._dagster.add_dynamic_partitions(str(job.partitions_def.name), [partition_key])
        job.execute_in_process(
            run_config={**QUIET, "ops": {name: {"config": each} for name, each in config.items()}},
            instance=self._dagster,
            partition_key=partition_key,
            resources=resources_of(self._platform),
        )

    def finish_submissions(self, on_wait: Callable[[], None] = lambda: None) -> None:
        """Do what the sensors would, without their delays, until no submission has work left."""
        from prism_assets.defs.pods import JOB_NAMES
        from prism_services.audit.sealed_loss import due_sealed_exam
        from prism_services.audit.verification import due_audit
        from prism_services.runs.schedule import due_to_start, poll_pods

        platform = self._platform
        while True:
            for due in (*poll_pods(platform, platform.compute), *due_to_start(platform)):
                self.run(JOB_NAMES[due.step], due.submission.id)
            audit_jobs = {"audit_submission": due_audit, "measure_sealed_loss": due_sealed_exam}
            found = {
                job: find(platform, platform.audit_compute) for job, find in audit_jobs.items()
            }
            for job, owed in found.items():
                if owed:
                    self.run(job, owed[0])
            with platform.store.read() as tx:
                is_busy = any(found.values()) or tx.audit_job() or tx.submissions.unfinished(1)
            if not is_busy:
                return
            on_wait()
            time.sleep(POLL_S)
