"""The jobs of an epoch."""

import dagster as dg

from prism_assets.epochs import assets

emit = dg.define_asset_job(
    "emit_epoch",
    selection=[assets.metagraph, assets.epoch_leaves, assets.leaf_delivery],
    tags={"dagster/priority": 3},  # an epoch that ends unemitted stays so
    description="Sign and deliver an epoch's leaves.",
)
rerun = dg.define_asset_job(
    "rerun_champion",
    selection=[assets.champion_rerun],
    description="Start the champion's re-run, or harvest it.",
)
