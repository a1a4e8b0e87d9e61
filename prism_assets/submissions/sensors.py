"""Sensors that see a new row or a finished pod, and launch the step that is due."""

from collections.abc import Sequence

import dagster as dg

from prism_assets.attempts import Attempts
from prism_assets.partitions import submissions
from prism_assets.shared import PlatformParam
from prism_assets.submissions import jobs
from prism_core.lifecycle import MAX_AUTO_RETRIES, Status
from prism_resources.platform import Platform
from prism_services.runs.schedule import Due, due_to_start, give_up, poll_pods

RUNNING = dg.DefaultSensorStatus.RUNNING
MAX_UNDER_WAY = 24
"""Dagster runs of one sensor, queued or started. It reads its whole queue again each second."""


@dg.sensor(
    jobs=[jobs.start],
    minimum_interval_seconds=1,
    default_status=RUNNING,
    description="Starts accepted submissions, oldest first, as pods come free.",
)
def intake(context: dg.SensorEvaluationContext, platform: PlatformParam) -> dg.SensorResult:
    return _launch(context, platform, due_to_start(platform), idle="No submission can start.")


@dg.sensor(
    jobs=[jobs.stage_exam, jobs.finish],
    minimum_interval_seconds=1,
    default_status=RUNNING,
    description="Polls each pod: sends the exam once it has trained, and harvests it at the end.",
)
def running_pods(context: dg.SensorEvaluationContext, platform: PlatformParam) -> dg.SensorResult:
    return _launch(context, platform, poll_pods(platform), idle="No pod has finished a phase.")


def _launch(
    context: dg.SensorEvaluationContext, platform: Platform, work: Sequence[Due], *, idle: str
) -> dg.SensorResult:
    requests: list[dg.RunRequest] = []
    names = [f"{due.submission.id}/{due.submission.attempt}/{due.step}" for due in work]
    so_far = Attempts.of_each(context.instance, names)
    room = MAX_UNDER_WAY - sum(attempts.is_under_way for attempts in so_far)
    for due, attempts in zip(work, so_far, strict=True):
        row = due.submission
        # Hours of training are worth more patience than a step that has cost nothing yet.
        patience_s = platform.settings.pod_silence_s if row.status is Status.RUNNING else 0
        if attempts.failures > MAX_AUTO_RETRIES and attempts.failing_for_s >= patience_s:
            give_up(platform, due)
        elif len(requests) < room and (
            request := attempts.next_request(jobs.JOB_NAMES[due.step], row.id)
        ):
            requests.append(request)
    if not requests:
        return dg.SensorResult(skip_reason=idle)
    keys = [str(request.partition_key) for request in requests]
    return dg.SensorResult(
        requests, dynamic_partitions_requests=[submissions.build_add_request(keys)]
    )
