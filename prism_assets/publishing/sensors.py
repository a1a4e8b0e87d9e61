"""The sensor that keeps the published model the best one."""

import dagster as dg

from prism_assets.attempts import Attempts
from prism_assets.publishing import jobs
from prism_assets.shared import PlatformParam
from prism_services.publishing.top_model import due_changes


@dg.sensor(
    jobs=[jobs.publish],
    minimum_interval_seconds=60,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Publishes when a target does not show the best eligible model and its figures.",
)
def new_best(
    context: dg.SensorEvaluationContext, platform: PlatformParam
) -> dg.RunRequest | dg.SkipReason:
    changes = due_changes(platform)
    if not changes:
        return dg.SkipReason("There is nothing to publish, or nowhere to publish it.")
    work = f"top_model/{changes[-1].submission_id[:12]}/{changes[-1].fingerprint[:12]}"
    request = Attempts.of(context.instance, work).next_request(jobs.publish.name, None)
    return request or dg.SkipReason("It is being published, or waits to be tried again.")
