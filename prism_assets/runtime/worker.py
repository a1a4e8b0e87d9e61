"""A Celery worker for a home's Dagster instance. It takes no scheduler lock, and ends no run."""

import os
import socket
from collections.abc import Mapping
from typing import Any

import dagster as dg
from celery import Task
from celery.exceptions import Ignore
from dagster._grpc.types import ExecuteStepArgs
from dagster._serdes import unpack_value
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task

from prism_assets import definitions  # noqa: F401  (loaded once, before the processes fork)
from prism_assets.runtime.celery_executor import QUEUE, app_args
from prism_assets.runtime.instance import export_database_url
from prism_core.errors import OperatorFault
from prism_resources.platform import Platform


class StepOfALiveRun(Task):  # type: ignore[misc]
    """A step can outlast its run in the queue. Done then, it could apply a cancelled rescoring."""

    def before_start(self, task_id: str, args: object, kwargs: Mapping[str, Any]) -> None:
        step = unpack_value(kwargs["execute_step_args_packed"], as_type=ExecuteStepArgs)
        with dg.DagsterInstance.get() as instance:
            run = instance.get_run_by_id(step.run_id)
        if run is None:
            raise OperatorFault("this worker has another PRISM_HOME or database than the run")
        if run.is_finished:
            raise Ignore


def work(platform: Platform, *, processes: int) -> int:
    """Take steps until told to stop, and return the exit status."""
    app = make_app(app_args(platform.settings))
    _find_the_instance(platform)
    create_task(app, base=StepOfALiveRun)
    worker = app.Worker(
        hostname=f"prism-{os.getpid()}@{socket.gethostname()}",
        concurrency=processes,
        queues=[QUEUE],
        loglevel="WARNING",
        quiet=True,  # the banner shows the broker's address
        without_gossip=True,
        without_mingle=True,
    )
    worker.start()
    return int(worker.exitcode or 0)


def _find_the_instance(platform: Platform) -> None:
    home = platform.home.dagster
    if not (home / "dagster.yaml").exists():
        raise OperatorFault(
            f"{platform.home.root} has no Dagster instance: set PRISM_HOME to the home of "
            "`prism up`, and start that first"
        )
    os.environ["DAGSTER_HOME"] = str(home)
    export_database_url(platform.store)
    platform.store.close()  # forked processes must not share its connections
