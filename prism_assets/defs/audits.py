"""The work of the audit compute: verifying claims, sealed losses, and champion re-runs."""

import dagster as dg

from prism_assets import partitions
from prism_assets.attempts import Attempts, sensor, sensor_result
from prism_assets.defs.submissions import if_reached, score, submission_asset
from prism_assets.display import MaybeResult, Result
from prism_assets.resources import AuditComputeParam, DeploymentParam
from prism_services.audit.champion_rerun import advance_rerun, due_rerun
from prism_services.audit.sealed_loss import advance_sealed_exam, due_sealed_exam, retire
from prism_services.audit.sealed_text import text_in_use
from prism_services.audit.verification import advance_audit, due_audit

POOL = "audit_compute"


@submission_asset(deps=[score], pool=POOL)
def audit(
    context: dg.AssetExecutionContext, deployment: DeploymentParam, audit_compute: AuditComputeParam
) -> MaybeResult:
    """The verification of a claim: the entry, trained again on the operator's own compute.

    Each run takes one step and waits for no pod. It materialises once there is a verdict. Only a
    claim that would be paid is verified here; `prism audit --retrain` takes any.
    """
    latest = advance_audit(deployment, audit_compute, context.partition_key)
    if latest and latest.fault:
        context.log.warning(f"Audit {latest.id} broke: {latest.fault.error}")
    shown = None
    if latest and latest.outcome:
        outcome = latest.outcome.model_dump(mode="json", exclude={"review"})
        shown = {"passed": latest.state == "passed", **outcome}
    yield from if_reached(context, deployment.store, shown)


@dg.asset(group_name="foundations", pool="sealed_text")
def sealed_text(context: dg.AssetExecutionContext, deployment: DeploymentParam) -> Result:
    """The secret documents on which verified models are compared. Only their hash is shown.

    Materialising it draws the first text. The job `retire_sealed_text` replaces a text.
    """
    text = text_in_use(deployment, context.log.info)
    shown = text.model_dump(include={"sha256", "documents"})
    return dg.MaterializeResult(data_version=dg.DataVersion(text.sha256), metadata=shown)


@submission_asset(deps=[audit, score, sealed_text], pool=POOL)
def sealed_loss(
    context: dg.AssetExecutionContext, deployment: DeploymentParam, audit_compute: AuditComputeParam
) -> MaybeResult:
    """A verified model's bits a byte on the sealed text, which come first in the order of pay.

    Each run takes one step and waits for no pod. After `retire_sealed_text`, the sensor backfills
    every verified entry, and the new losses take effect together when the last is measured.
    """
    exam = advance_sealed_exam(deployment, audit_compute, context.partition_key)
    if exam and exam.fault:
        context.log.warning(f"Sealed exam {exam.id} broke: {exam.fault.error}")
    shown = None
    if exam and exam.loss is not None:
        shown = {"bits_per_byte": exam.loss, "sealed_text_number": exam.text_id}
    yield from if_reached(context, deployment.store, shown)


@dg.op(pool="sealed_text")
def draw_successor(context: dg.OpExecutionContext, deployment: DeploymentParam) -> None:
    successor = retire(deployment, context.log.info)
    context.log.info(f"Text {successor.sha256} takes over once every verified entry has taken it.")


@dg.job
def retire_sealed_text() -> None:
    """Draw a new sealed text. The old one is published once the new one has taken over."""
    draw_successor()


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
sealed_job = dg.define_asset_job(
    "measure_sealed_loss", [sealed_loss], description="Start a sealed exam, or collect it."
)
text_job = dg.define_asset_job(
    "draw_sealed_text", [sealed_text], description="Show the sealed text's hash, drawing it first."
)
rerun_job = dg.define_asset_job(
    "rerun_champion", [champion_rerun], description="Start the champion's re-run, or harvest it."
)


@sensor(jobs=[audit_job, sealed_job, text_job], minimum_interval_seconds=3)
def audits(
    context: dg.SensorEvaluationContext,
    deployment: DeploymentParam,
    audit_compute: AuditComputeParam,
) -> dg.SensorResult:
    """Measures sealed losses, and verifies each claim that would be paid, on the audit compute."""
    with deployment.store.read() as tx:
        work = f"sealed_text/{next((text.id for text in tx.sealed.unretired()), 1)}"
    requests = []
    if context.cursor != work:  # opening Dagster's storage would cost more than the whole tick
        if (shown := Attempts.of(context.instance, work)).succeeded:
            context.update_cursor(work)
        else:
            requests.append(shown.next_request(text_job.name))
    for job, find_due in ((audit_job, due_audit), (sealed_job, due_sealed_exam)):
        if due := find_due(deployment, audit_compute):
            submission_id, step = due
            attempts = Attempts.of(context.instance, f"{job.name}/{step}")
            requests.append(attempts.next_request(job.name, submission_id))
    if not requests:
        return dg.SensorResult(skip_reason="Nothing is due, or the audit compute is at work.")
    return sensor_result(requests, adding_to=partitions.submissions)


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
    [audit, sealed_text, sealed_loss, champion_rerun],
    jobs=[audit_job, sealed_job, text_job, retire_sealed_text, rerun_job],
    sensors=[audits, champion],
)
