"""The lake."""

import dagster as dg

from prism_assets.epochs.assets import leaf_delivery
from prism_assets.shared import PlatformParam, Result
from prism_assets.submissions.assets import score
from prism_services.analytics import publish


@dg.asset(group_name="analytics", deps=[score, leaf_delivery], kinds={"parquet", "duckdb"})
def analytics(platform: PlatformParam) -> Result:
    """Submissions, metrics, scores, leaves and events as Parquet, for `prism sql`."""
    rows = {f"{view}_rows": count for view, count in publish(platform).items()}
    return dg.MaterializeResult(
        metadata={"path": dg.MetadataValue.path(platform.lake.root), **rows}
    )
