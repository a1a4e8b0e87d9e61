"""The top model's job."""

import dagster as dg

from prism_assets.publishing import assets

publish = dg.define_asset_job(
    "publish_top_model",
    selection=[assets.top_model],
    description="Bring GitHub and the Hub up to date with the best eligible model.",
)
