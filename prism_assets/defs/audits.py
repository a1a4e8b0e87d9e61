"""The work of the audit compute: auditing each score that would be paid, and champion re-runs."""

import dagster as dg

from prism_assets import partitions
from prism_assets.attempts import Attempts, sensor, sensor_result
from prism_assets.defs.submissions import if_reached, score, submission_asset
from prism_assets.display import MaybeResult
from prism_assets.resources import AuditComputeParam, DeploymentParam
from prism_services.audit.champion_rerun import advance_rerun, due_rerun
from prism_services.audit.verification import advance_audit, due_audit

POOL = "audit_compute"


@submission_asset(deps=[score], pool=POOL)
def audit(
    context: dg.AssetExecutionContext, deployment: DeploymentParam, audit_compute: AuditComputeParam
) -> MaybeResult:
    """The checkpoint and the untrained model, examined on the operator's own compute.

    Each run takes one step and waits for no pod. It materialises once there is a verdict. Only a
    score that would be paid is audited here; `prism audit` takes any.
    """
    latest = advance_audit(deployment, audit_compute, context.partition_key)
    if latest and latest.fault:
        context.log.warning(f"Audit {latest.id} broke: {latest.fault.error}")
    shown = None
    if latest and latest.outcome:
        outcome = latest.outcome.model_dump(mode="json", exclude={"review"})
        shown = {"passed": latest.state == "passed", **outcome}
    yield from if_reached(context, deployment.store, shown)


@dg.asset(group_name="epochs", deps=[score], pool=POOL, output_required=False)
def champion_rerun(
    context: dg.AssetExecutionContext, deployment: DeploymentParam, audit_compute: AuditComputeParam
) -> MaybeResult:
    """Under `sig`, the champion's kept checkpoint on a new slice. The next epoch weighs it."""
    if rerun := advance_rerun(deployment, audit_compute):
        fields = ("submission_id", "round", "state", "verdict")
        shown = {name: getattr(rerun, name) for name in fields}
        if rerun.fault:
            context.log.warning(f"Re-run {rerun.id} broke: {rerun.fault.error}")
            shown["error"] = dg.MetadataValue.text(rerun.fault.error)
        yield dg.MaterializeResult(metadata=shown)


audit_job = dg.define_asset_job(
    "audit_submission", [audit], description="Start an audit's next job, or reach its verdict."
)
rerun_job = dg.define_asset_job(
    "rerun_champion", [champion_rerun], description="Start the champion's re-run, or harvest it."
)


@sensor(jobs=[audit_job], minimum_interval_seconds=3)
def audits(
    context: dg.SensorEvaluationContext,
    deployment: DeploymentParam,
    audit_compute: AuditComputeParam,
) -> dg.SensorResult:
    """Audits each score that would be paid, highest first, on PRISM_AUDIT_COMPUTE."""
    if (due := due_audit(deployment, audit_compute)) is None:
        return dg.SensorResult(skip_reason="No audit is due, or the audit compute is at work.")
    submission_id, step = due
    attempts = Attempts.of(context.instance, f"audit/{step}")
    request = attempts.next_request(audit_job.name, submission_id)
    return sensor_result([request], adding_to=partitions.submissions)


@sensor(jobs=[rerun_job], minimum_interval_seconds=30)
def champion(
    context: dg.SensorEvaluationContext,
    deployment: DeploymentParam,
    audit_compute: AuditComputeParam,
) -> dg.SensorResult:
    """Under `sig`, has the champion examined again on each new slice."""
    if (step := due_rerun(deployment, audit_compute)) is None:
        return dg.SensorResult(skip_reason="No re-run is due, or one is on its pod.")
    attempts = Attempts.of(context.instance, f"rerun/{step}")
    return sensor_result([attempts.next_request(rerun_job.name)])


defs = dg.Definitions(
    [audit, champion_rerun], jobs=[audit_job, rerun_job], sensors=[audits, champion]
)
