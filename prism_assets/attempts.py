"""Requests a piece of work until a run has done it, with a growing pause after each failure.

Dagster fires a sensor's run key only once, ever. So each request is tagged with the name of its
work, and its run key is that name and the number of runs so far.
"""

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

WORK_TAG = "prism/work"
FIRST_BACKOFF_S, LONGEST_BACKOFF_S = 5, 300


@dataclass(frozen=True)
class Attempts:
    """The Dagster runs so far of one piece of work."""

    work: str
    records: list[dg.RunRecord]
    longest_pause_s: float = LONGEST_BACKOFF_S

    @classmethod
    def of(cls, instance: dg.DagsterInstance, work: str) -> "Attempts":
        return cls.of_each(instance, [work])[0]

    @classmethod
    def of_each(cls, instance: dg.DagsterInstance, works: Sequence[str]) -> list["Attempts"]:
        """Looks up the runs of several pieces of work in one query."""
        each = {work: cls(work, []) for work in works}
        if each:
            for record in instance.get_run_records(dg.RunsFilter(tags={WORK_TAG: list(each)})):
                each[record.dagster_run.tags[WORK_TAG]].records.append(record)
        return [each[work] for work in works]

    @property
    def is_under_way(self) -> bool:
        return any(not record.dagster_run.is_finished for record in self.records)

    @property
    def failures(self) -> int:
        failed = dg.DagsterRunStatus.FAILURE
        return sum(record.dagster_run.status == failed for record in self.records)

    @property
    def failing_for_s(self) -> float:
        """The time between the first and the last failure, in which downtime counts little."""
        failed = dg.DagsterRunStatus.FAILURE
        ends = [each.end_time or 0 for each in self.records if each.dagster_run.status == failed]
        return max(ends, default=0) - min(ends, default=0)

    @property
    def succeeded(self) -> bool:
        return any(record.dagster_run.is_success for record in self.records)

    @property
    def last_ended_at(self) -> float:
        return max((record.end_time or 0 for record in self.records), default=0)

    @property
    def is_ready(self) -> bool:
        """False while a run is under way, and during the pause after a failed run."""
        backoff_s = min(FIRST_BACKOFF_S * 2 ** (self.failures - 1), self.longest_pause_s)
        # A failure may lie in the future, if the clock has been stepped back since.
        is_pausing = self.failures and abs(time.time() - self.last_ended_at) < backoff_s
        return not (self.is_under_way or is_pausing)

    def next_request(
        self, job_name: str, partition_key: str | None = None, **ops: dg.Config
    ) -> dg.RunRequest | None:
        """Returns None unless it is ready. Keywords are names of ops, with each op's config."""
        if not self.is_ready:
            return None
        # An operator may have deleted a run, so the next number may be in use already.
        used = {record.dagster_run.tags.get("dagster/run_key") for record in self.records}
        keys = (f"{self.work}/{number}" for number in itertools.count(len(self.records)))
        return dg.RunRequest(
            job_name=job_name,
            partition_key=partition_key,
            run_key=next(key for key in keys if key not in used),
            tags={WORK_TAG: self.work},
            # Unless the JSON logger is named, Dagster's own logger writes prose.
            run_config=dg.RunConfig(ops=ops, loggers={"console": {}}),
        )


def whose_turn(stalled: Sequence[Attempts]) -> Attempts | None:
    """Returns which of several pieces of work that keep failing is tried next, if any is now.

    They probably share one cause. So one is tried at a time, and a failure makes them all pause.
    A long outage then costs a run every few minutes, however long the queue is.
    """
    if not all(each.is_ready for each in stalled):
        return None
    return min(stalled, key=lambda each: each.last_ended_at, default=None)


def sensor(**options: Any) -> Callable[[Callable[..., Any]], dg.SensorDefinition]:
    """Declares a sensor that starts by itself, and that its docstring describes in the UI.

    It must take the `deployment`, in which each tick that succeeds is noted.
    """

    def declare(tick: Callable[..., Any]) -> dg.SensorDefinition:
        @functools.wraps(tick)
        def noted(*arguments: Any, **resources: Any) -> Any:
            result = tick(*arguments, **resources)
            resources["deployment"].duties.done(f"sensor.{tick.__name__}")
            return result

        running = dg.DefaultSensorStatus.RUNNING
        return dg.sensor(description=tick.__doc__, default_status=running, **options)(noted)

    return declare


def sensor_result(
    requests: Iterable[dg.RunRequest | None],
    *,
    idle: str = "A run is under way, or waits for a retry.",
    adding_to: dg.DynamicPartitionsDefinition | None = None,
) -> dg.SensorResult:
    """Returns the requests, with any partitions that they need, or else `idle` as the reason."""
    if not (made := [request for request in requests if request]):
        return dg.SensorResult(skip_reason=idle)
    keys = [*dict.fromkeys(str(request.partition_key) for request in made)]
    added = [adding_to.build_add_request(keys)] if adding_to else []
    return dg.SensorResult(made, dynamic_partitions_requests=added)
