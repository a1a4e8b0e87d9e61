"""Launching a piece of work until it is done. A sensor's run key fires only once, ever."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import dagster as dg

WORK_TAG = "prism/work"
FIRST_BACKOFF_S, LONGEST_BACKOFF_S = 5, 300


@dataclass(frozen=True)
class Attempts:
    """The Dagster runs so far of one piece of work."""

    work: str
    records: list[dg.RunRecord]

    @classmethod
    def of(cls, instance: dg.DagsterInstance, work: str) -> "Attempts":
        return cls.of_each(instance, [work])[0]

    @classmethod
    def of_each(cls, instance: dg.DagsterInstance, works: Sequence[str]) -> list["Attempts"]:
        """In one query."""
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
        """From the end of the first failed run to that of the last, so downtime counts little."""
        failed = dg.DagsterRunStatus.FAILURE
        ends = [each.end_time or 0 for each in self.records if each.dagster_run.status == failed]
        return max(ends, default=0) - min(ends, default=0)

    @property
    def succeeded(self) -> bool:
        return any(record.dagster_run.is_success for record in self.records)

    def next_request(self, job_name: str, partition_key: str | None) -> dg.RunRequest | None:
        """None while a run is under way, or while backing off after a failed one."""
        if self.is_under_way:
            return None
        if self.failures:
            backoff_s = min(FIRST_BACKOFF_S * 2 ** (self.failures - 1), LONGEST_BACKOFF_S)
            if time.time() < max(record.end_time or 0 for record in self.records) + backoff_s:
                return None
        return dg.RunRequest(
            job_name=job_name,
            partition_key=partition_key,
            run_key=f"{self.work}/{len(self.records)}",
            tags={WORK_TAG: self.work},
            run_config={"loggers": {"console": {}}},  # unnamed, Dagster's own would write prose
        )
