"""The lake that analysts query."""

import dagster as dg

from prism_assets.attempts import Attempts, sensor, sensor_result
from prism_assets.defs.epochs import leaf_delivery
from prism_assets.defs.submissions import score
from prism_assets.display import Result
from prism_assets.resources import DeploymentParam, LakeParam, StoreParam
from prism_services.reporting.lake import publish, watermark


@dg.asset(
    group_name="analytics", deps=[score, leaf_delivery], kinds={"parquet", "duckdb"}, pool="lake"
)
def analytics(deployment: DeploymentParam, lake: LakeParam) -> Result:
    """The analysts' views, as Parquet for `prism sql` and as one file for any DuckDB client."""
    rows = {f"{view}_rows": count for view, count in publish(deployment).items()}
    paths = {"path": lake.root, "duckdb": lake.database}
    return dg.MaterializeResult(
        metadata={**{name: dg.MetadataValue.path(path) for name, path in paths.items()}, **rows}
    )


publish_job = dg.define_asset_job(
    "publish_lake", [analytics], description="Copy the store into the lake."
)


@sensor(jobs=[publish_job], minimum_interval_seconds=15)
def lake(context: dg.SensorEvaluationContext, store: StoreParam) -> dg.SensorResult:
    """Publishes the lake whenever the store has changed."""
    attempts = Attempts.of(context.instance, f"lake/{watermark(store)}")
    if attempts.succeeded:
        return dg.SensorResult(skip_reason="The lake is up to date.")
    # Under a flood the store changes faster than the lake is written, and one copy is enough.
    ahead = dg.RunsFilter(job_name=publish_job.name, statuses=[dg.DagsterRunStatus.QUEUED])
    if context.instance.get_run_ids(ahead, limit=1):
        return dg.SensorResult(skip_reason="A run that is queued will publish this too.")
    return sensor_result([attempts.next_request(publish_job.name)])


defs = dg.Definitions([analytics], jobs=[publish_job], sensors=[lake])
