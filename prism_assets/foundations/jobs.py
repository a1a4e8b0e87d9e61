"""Jobs of the foundations."""

import dagster as dg

from prism_assets.foundations import assets

open_round = dg.define_asset_job(
    "open_round",
    selection=[assets.automodel_pin, assets.open_round],
    description="Verify the pin and show the open round.",
)
build_pack = dg.define_asset_job(
    "build_pack", selection=[assets.eval_pack], description="Build and adopt one tier's pack."
)
show_anchors = dg.define_asset_job(
    "show_anchors", selection=[assets.anchor_set], description="Show and check one anchor set."
)
