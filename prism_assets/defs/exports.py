"""What PRISM exports: the lake that analysts query, and the top model on GitHub and the Hub."""

import dagster as dg

from prism_assets.attempts import Attempts, sensor, sensor_result
from prism_assets.defs.epochs import leaf_delivery
from prism_assets.defs.submissions import score
from prism_assets.display import MaybeResult, Result
from prism_assets.resources import DeploymentParam, LakeParam, PublishersParam
from prism_services.publishing.top_model import due_changes, publish_top_model
from prism_services.reporting.lake import publish, published_watermark, watermark


@dg.asset(
    group_name="analytics", deps=[score, leaf_delivery], kinds={"parquet", "duckdb"}, pool="lake"
)
def analytics(deployment: DeploymentParam, lake: LakeParam) -> Result:
    """The analysts' views, as Parquet for `prism sql` and as one file for any DuckDB client."""
    rows = {f"{view}_rows": count for view, count in publish(deployment).items()}
    path, database = dg.MetadataValue.path(lake.root), dg.MetadataValue.path(lake.database)
    return dg.MaterializeResult(metadata={"path": path, "duckdb": database, **rows})


lake_job = dg.define_asset_job(
    "publish_lake", [analytics], description="Copy the store into the lake."
)


@sensor(jobs=[lake_job], minimum_interval_seconds=15)
def lake(context: dg.SensorEvaluationContext, deployment: DeploymentParam) -> dg.SensorResult:
    """Publishes the lake whenever the store has changed."""
    if (mark := watermark(deployment.store)) == published_watermark(deployment):
        deployment.duties.done("lake")
        return dg.SensorResult(skip_reason="The lake is up to date.")
    # Under a flood the store changes faster than the lake is written, and one copy is enough.
    ahead = dg.RunsFilter(job_name=lake_job.name, statuses=[dg.DagsterRunStatus.QUEUED])
    if context.instance.get_run_ids(ahead, limit=1):
        return dg.SensorResult(skip_reason="A run that is queued will publish this too.")
    attempts = Attempts.of(context.instance, f"lake/{mark}")
    return sensor_result([attempts.next_request(lake_job.name)])


@dg.asset(
    group_name="publishing",
    deps=[score],
    kinds={"github", "huggingface"},
    pool="top_model",
    output_required=False,
)
def top_model(deployment: DeploymentParam, publishers: PublishersParam) -> MaybeResult:
    """The best eligible model, on each target that has a token. Repeating it sends nothing."""
    if published := publish_top_model(deployment, publishers):
        shown = {
            each.target: {"submission": each.submission_id, "score": each.score, **each.detail}
            for each in published
        }
        yield dg.MaterializeResult(metadata=shown)


publish_job = dg.define_asset_job(
    "publish_top_model",
    [top_model],
    description="Bring GitHub and the Hub up to date with the best eligible model.",
)


@sensor(jobs=[publish_job], minimum_interval_seconds=60)
def new_best(
    context: dg.SensorEvaluationContext, deployment: DeploymentParam, publishers: PublishersParam
) -> dg.RunRequest | dg.SkipReason:
    """Publishes when a target does not show the best eligible model and its figures."""
    if not (changes := due_changes(deployment, publishers)):
        return dg.SkipReason("There is nothing to publish, or nowhere to publish it.")
    work = f"top_model/{changes[-1].submission_id[:12]}/{changes[-1].fingerprint[:12]}"
    request = Attempts.of(context.instance, work).next_request(publish_job.name)
    return request or dg.SkipReason("It is being published, or waits to be tried again.")


defs = dg.Definitions(
    [analytics, top_model], jobs=[lake_job, publish_job], sensors=[lake, new_best]
)
