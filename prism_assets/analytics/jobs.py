"""The lake's job."""

import dagster as dg

from prism_assets.analytics import assets

publish = dg.define_asset_job(
    "publish_lake", selection=[assets.analytics], description="Copy the store into the lake."
)
