"""The sensor that keeps the lake fresh."""

import dagster as dg

from prism_assets.analytics import jobs
from prism_assets.attempts import Attempts
from prism_assets.shared import PlatformParam
from prism_services.reporting.lake import watermark


@dg.sensor(
    jobs=[jobs.publish],
    minimum_interval_seconds=15,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Publishes the lake whenever the store has changed.",
)
def lake(
    context: dg.SensorEvaluationContext, platform: PlatformParam
) -> dg.RunRequest | dg.SkipReason:
    attempts = Attempts.of(context.instance, f"lake/{watermark(platform)}")
    if attempts.succeeded:
        return dg.SkipReason("The lake is up to date.")
    # Under a flood the store changes faster than the lake is written, and one copy is enough.
    ahead = dg.RunsFilter(job_name=jobs.publish.name, statuses=[dg.DagsterRunStatus.QUEUED])
    if context.instance.get_run_ids(ahead, limit=1):
        return dg.SkipReason("A run that is queued will publish this too.")
    request = attempts.next_request(jobs.publish.name, None)
    return request or dg.SkipReason("It is being written, or waits to be tried again.")
