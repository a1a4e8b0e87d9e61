"""The lake."""

import dagster as dg

from prism_assets.epochs.assets import leaf_delivery
from prism_assets.shared import PlatformParam, Result
from prism_assets.submissions.assets import score
from prism_services.reporting.lake import publish


@dg.asset(group_name="analytics", deps=[score, leaf_delivery], kinds={"parquet", "duckdb"})
def analytics(platform: PlatformParam) -> Result:
    """The analysts' views, as Parquet for `prism sql` and as one file for any DuckDB client."""
    rows = {f"{view}_rows": count for view, count in publish(platform).items()}
    paths = {"path": platform.lake.root, "duckdb": platform.lake.database}
    return dg.MaterializeResult(
        metadata={**{name: dg.MetadataValue.path(path) for name, path in paths.items()}, **rows}
    )
