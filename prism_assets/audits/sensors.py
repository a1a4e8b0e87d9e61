"""The sensor that has each would-be winner audited."""

import dagster as dg

from prism_assets.attempts import Attempts
from prism_assets.audits import jobs
from prism_assets.partitions import submissions
from prism_assets.shared import PlatformParam
from prism_services.audit.verification import due_audit


@dg.sensor(
    jobs=[jobs.audit],
    minimum_interval_seconds=3,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Audits each score that would be paid, best first, on PRISM_AUDIT_COMPUTE.",
)
def audits(context: dg.SensorEvaluationContext, platform: PlatformParam) -> dg.SensorResult:
    if (due := due_audit(platform)) is None:
        return dg.SensorResult(skip_reason="No audit is due, or the audit compute is at work.")
    submission_id, step = due
    attempts = Attempts.of(context.instance, f"audit/{step}")
    if (request := attempts.next_request(jobs.audit.name, submission_id)) is None:
        return dg.SensorResult(skip_reason="The step is under way, or waits for a retry.")
    return dg.SensorResult(
        [request], dynamic_partitions_requests=[submissions.build_add_request([submission_id])]
    )
