"""Has the daemon tick each sensor only once a minute while there is nothing to do.

A tick costs four commits, a call to the code server and two log lines, even if it finds nothing.
Dagster's intervals are fixed, so the daemon's test of whether a sensor is due is replaced. The
daemon still looks at the store every five seconds, and any write ends the rest at once.
"""

import logging
import time
from datetime import UTC, datetime, timedelta
from typing import Any

import dagster as dg
from dagster._daemon import sensor as daemon

from prism_assets.attempts import LONGEST_BACKOFF_S
from prism_assets.runtime.clock_steps import ticked_in_the_future
from prism_core.errors import OperatorFault
from prism_resources.deployment import Deployment
from prism_resources.settings import load_settings

RESTING_INTERVAL_S = 60
SETTLE_S = 30
"""How long after the last work or write the rest begins."""
IDLE_LINES = ("Checking for new runs for sensor", "No run requests returned for")


class Rest:
    def __init__(self, deployment: Deployment, instance: dg.DagsterInstance) -> None:
        self._deployment, self._instance = deployment, instance
        self._stamps: dict[str, str] = {}
        self._active_at = time.monotonic()
        self._looked_at = 0.0

    def interval_s(self, sensor_name: str) -> float:
        """Returns how long a sensor may now go without a tick, or 0 for its own interval."""
        now = time.monotonic()
        if now - self._looked_at >= 1:  # the daemon asks about every sensor in turn
            self._looked_at = now
            if self._is_active():
                self._active_at = now
        if now - self._active_at < SETTLE_S:
            return 0
        if sensor_name != "epochs":
            return RESTING_INTERVAL_S
        settings = self._deployment.settings  # a new epoch is not announced by any write
        if settings.chain_endpoint:
            return min(settings.chain_poll_s, RESTING_INTERVAL_S)
        return min(settings.dev_epoch_seconds / 12, RESTING_INTERVAL_S)

    def _is_active(self) -> bool:
        """Returns whether the store was written, or some work waits for a pod or for a retry."""
        try:
            with self._deployment.store.read() as tx:
                before, self._stamps = self._stamps, tx.stamps.all()
                if before != self._stamps or tx.submissions.unfinished(1) or tx.runs.unreleased():
                    return True
                if tx.audit_job() or tx.audits.shown_waits():
                    return True
        except OperatorFault:
            return True  # the ticks will show why
        since = datetime.now(UTC) - timedelta(seconds=LONGEST_BACKOFF_S)
        ended_badly = [dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
        to_retry = dg.RunsFilter(statuses=ended_badly, updated_after=since)
        return bool(self._instance.get_run_ids(to_retry, limit=1))


def is_news(record: logging.LogRecord) -> bool:
    """Leaves out the lines of a tick that found nothing. The UI still shows each tick's reason."""
    line = record.getMessage()
    is_skip = line.startswith("Sensor ") and line.split(" ", 2)[-1].startswith("skipped: ")
    return not (is_skip or line.startswith(IDLE_LINES))


def install() -> None:
    """Call it in the daemon's process, before the daemon starts."""
    rest = Rest(Deployment(load_settings()), dg.DagsterInstance.get())
    is_too_soon = daemon.is_under_min_interval

    def is_too_soon_or_resting(state: Any, remote_sensor: Any, *_: Any, **__: Any) -> bool:
        interval_s = int(rest.interval_s(remote_sensor.name))
        return is_too_soon(state, remote_sensor, interval_s) and not ticked_in_the_future(state)

    setattr(daemon, "is_under_min_interval", is_too_soon_or_resting)  # noqa: B010
    logging.getLogger("dagster.daemon.SensorDaemon").addFilter(is_news)
