"""The pin, the round and the eval packs."""

from pathlib import Path
from typing import cast

import dagster as dg

from eval_packs import Tier
from prism_assets.partitions import tiers
from prism_assets.shared import PlatformParam, Result
from prism_services.epochs import current_round, observe_chain
from prism_services.packs import build_and_adopt


@dg.asset(group_name="foundations", kinds={"git"})
def automodel_pin(platform: PlatformParam) -> Result:
    """The checkout that every patch applies to. Materialising it verifies its tree hash."""
    platform.pin.verify()
    recipe = platform.recipe
    return dg.MaterializeResult(
        data_version=dg.DataVersion(recipe.automodel_content_sha256),
        metadata={"pin": recipe.automodel_pin_id, "sha256": recipe.automodel_content_sha256},
    )


@dg.asset(name="round", group_name="foundations")
def open_round(platform: PlatformParam) -> Result:
    """The open round: some epochs with one secret seed. Only the seed's hash is shown."""
    observe_chain(platform)
    round = current_round(platform)
    return dg.MaterializeResult(
        data_version=dg.DataVersion(round.commitment),
        metadata={
            "number": round.number,
            "epochs": f"{round.first_epoch} to {round.last_epoch}",
            "seed_sha256": round.commitment,
        },
    )


class PackSource(dg.Config):
    source_dir: str | None = None
    """A folder of `<task>.jsonl` or `.parquet` files. Unset, rows come from the Hub."""
    rows: int | None = None
    """Rows a task. Unset, each task's own cap."""


@dg.asset(group_name="foundations", partitions_def=tiers, deps=[open_round])
def eval_pack(
    context: dg.AssetExecutionContext, config: PackSource, platform: PlatformParam
) -> Result:
    """The questions and answers of one tier. Exams staged from now on are drawn from it."""
    pack = build_and_adopt(
        platform,
        cast(Tier, context.partition_key),
        source_dir=Path(config.source_dir) if config.source_dir else None,
        rows=config.rows,
        progress=context.log.info,
    )
    return dg.MaterializeResult(
        data_version=dg.DataVersion(pack.digest),
        metadata={"digest": pack.digest, "rows": pack.row_counts},
    )
