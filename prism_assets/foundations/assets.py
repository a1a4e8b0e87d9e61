"""The pin, the round, the eval packs and the anchor sets."""

from pathlib import Path
from typing import cast

import dagster as dg

from eval_packs import Tier
from harness.corpus import training_texts
from prism_assets.display import table
from prism_assets.foundations import checks
from prism_assets.partitions import anchor_versions, tiers
from prism_assets.shared import MaybeResult, PlatformParam, Result, checked
from prism_services.foundations.packs import build_and_adopt, round_pack
from prism_services.foundations.rounds import current_round, observe_chain
from prism_services.foundations.rules import anchor_entry
from prism_services.scoring.anchors import published_set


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
    """A folder of `<task>.jsonl` or `.parquet` files. Unset: PRISM_EVAL_SOURCE_DIR, or the Hub."""
    rows: int | None = None
    """Rows a file. Unset: PRISM_EVAL_PACK_ROWS, or each task's own number."""


@dg.asset(
    group_name="foundations", partitions_def=tiers, deps=[open_round], check_specs=checks.EVAL_PACK
)
def eval_pack(
    context: dg.AssetExecutionContext, config: PackSource, platform: PlatformParam
) -> MaybeResult:
    """The questions and answers of one tier. Exams staged from now on are drawn from it."""
    tier = cast(Tier, context.partition_key)
    if tier == "private" and config == PackSource():
        pack = round_pack(platform, progress=context.log.info)
    else:
        pack = build_and_adopt(
            platform,
            tier,
            source_dir=Path(config.source_dir) if config.source_dir else None,
            rows=config.rows,
            progress=context.log.info,
        )
    context.log.info("checking the pack, and searching the training corpus for its rows")
    yield dg.MaterializeResult(
        data_version=dg.DataVersion(pack.digest),
        metadata={
            "digest": pack.digest,
            "groups": ", ".join(pack.groups),
            "rows": table(("file", "rows"), pack.row_counts.items()),
            "stand_ins": pack.stand_ins,
            "notes": pack.notes,
        },
        check_results=checks.check_pack(pack, training_texts(platform.corpus)),
    )


@dg.asset(
    group_name="foundations",
    partitions_def=anchor_versions,
    check_specs=[
        dg.AssetCheckSpec(
            "frozen", asset="anchor_set", description="Its bytes still have their recorded hash."
        )
    ],
)
def anchor_set(context: dg.AssetExecutionContext, platform: PlatformParam) -> MaybeResult:
    """The numbers that a composite is measured against. `prism anchors` makes new versions."""
    version = int(context.partition_key.removeprefix("v"))
    with platform.store.read() as tx:
        entry = anchor_entry(tx, version)
    yield dg.MaterializeResult(
        data_version=dg.DataVersion(entry.sha256),
        metadata=published_set(platform, version).model_dump(mode="json", exclude={"text"}),
    )
    yield checked(
        "frozen",
        entry.is_intact,
        advice="Restore the database from a backup, or calibrate and activate a new set.",
    )
