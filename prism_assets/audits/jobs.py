"""The job of an audit."""

import dagster as dg

from prism_assets.audits import assets

audit = dg.define_asset_job(
    "audit_submission",
    selection=[assets.audit],
    description="Start an audit's next sitting, or reach its verdict.",
)
