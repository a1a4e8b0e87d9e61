"""No sensor launches this. Moving scores is the operator's decision."""

import dagster as dg

from prism_assets.rescoring import assets

rescore = dg.define_asset_job(
    "rescore",
    selection=[assets.rescoring],
    description="Show who moves under a rule, and apply it if it is the configured one.",
)
