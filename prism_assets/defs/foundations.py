"""What every run stands on: the pin, the round, the eval packs and the anchor sets."""

from collections.abc import Iterable
from pathlib import Path
from typing import cast

import dagster as dg

from eval_packs import Pack, Tier
from eval_packs.build.checks import RUN_WORDS, Inspection
from eval_packs.pack.files import MAX_ROWS
from harness.corpus import training_texts
from prism_assets import partitions
from prism_assets.attempts import Attempts, sensor
from prism_assets.display import MaybeResult, Result, check_specs, checked, table
from prism_assets.resources import ChainParam, DeploymentParam
from prism_services.foundations.packs import build_and_adopt, round_pack
from prism_services.foundations.rounds import (
    current_round,
    known_metagraph,
    observe_chain,
    rounds_to_reveal,
)
from prism_services.foundations.rules import anchor_entries, anchor_entry, version_in_use
from prism_services.scoring.anchors import published_set

_OVERLAP = "no_corpus_overlap"
"""The one check of a pack that only warns."""
_REBUILD = "Mend or remove those rows in the source files, then materialise this partition again."
_IN_CORPUS = "Models may have trained on these rows. If they are many, use other source files."
PACK_CHECKS = {
    "row_cap": f"No file has more than {MAX_ROWS} rows.",
    "schema": "Every line is a well-formed item.",
    "gold_in_range": "Every answer is one of its question's choices.",
    "no_duplicates": "No file has the same content twice.",
    "private_disjoint": "No private row has the content of a public one.",
    _OVERLAP: f"No row shares a run of {RUN_WORDS} words with the training corpus.",
}
ANCHOR_CHECKS = {"frozen": "Its bytes still have their recorded hash."}


@dg.asset(group_name="foundations", kinds={"git"})
def automodel_pin(deployment: DeploymentParam) -> Result:
    """The checkout that every patch applies to. Materialising it verifies its tree hash."""
    deployment.pin.verify()
    recipe = deployment.recipe
    return dg.MaterializeResult(
        data_version=dg.DataVersion(recipe.automodel_content_sha256),
        metadata={"pin": recipe.automodel_pin_id, "sha256": recipe.automodel_content_sha256},
    )


@dg.asset(name="round", group_name="foundations")
def open_round(deployment: DeploymentParam, chain: ChainParam) -> Result:
    """The open round: some epochs with one secret seed, of which only the hash is shown.

    Materialising it also reveals each earlier seed that no run needs any more.
    """
    observe_chain(deployment, chain)
    round = current_round(deployment.store)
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
    newest_commits: bool = False
    """Read each Hub source's newest commit, and keep to it. Unset: the commits read before."""


@dg.asset(
    group_name="foundations",
    partitions_def=partitions.tiers,
    deps=[open_round],
    pool="packs",
    check_specs=check_specs("eval_pack", partitions.tiers, PACK_CHECKS),
)
def eval_pack(
    context: dg.AssetExecutionContext,
    config: PackSource,
    deployment: DeploymentParam,
    chain: ChainParam,
) -> MaybeResult:
    """The questions and answers of one tier. Exams staged from now on are drawn from it."""
    tier, progress = cast(Tier, context.partition_key), context.log.info
    if tier == "private":
        known_metagraph(deployment, chain)  # opens the first round, whose seed draws the rows
    if tier == "private" and config == PackSource():
        pack = round_pack(deployment, progress=progress)
    else:
        source_dir = Path(config.source_dir) if config.source_dir else None
        pack = build_and_adopt(
            deployment,
            tier,
            source_dir=source_dir,
            rows=config.rows,
            newest_commits=config.newest_commits,
            progress=progress,
        )
    progress("checking the pack, and searching the training corpus for its rows")
    yield dg.MaterializeResult(
        data_version=dg.DataVersion(pack.digest),
        metadata={
            "digest": pack.digest,
            "groups": ", ".join(pack.groups),
            "rows": table(("file", "rows"), pack.row_counts.items()),
            "stand_ins": pack.stand_ins,
            "notes": pack.notes,
        },
        check_results=check_pack(pack, training_texts(deployment.corpus)),
    )


def check_pack(pack: Pack, corpus: Iterable[str]) -> list[dg.AssetCheckResult]:
    """Runs PACK_CHECKS. The results show counts by file, because a row may be private."""
    inspection = Inspection(pack)
    faults = {
        "row_cap": inspection.excess,
        "schema": inspection.malformed,
        "gold_in_range": inspection.gold_out_of_range,
        "no_duplicates": inspection.duplicates(),
        "private_disjoint": inspection.public_in_private(),
        _OVERLAP: inspection.in_corpus(corpus),
    }
    return [
        checked(
            name,
            not rows,
            advice=_IN_CORPUS if name == _OVERLAP else _REBUILD,
            warns=name == _OVERLAP,
            rows_at_fault=dict(rows),
        )
        for name, rows in faults.items()
    ]


@dg.asset(
    group_name="foundations",
    partitions_def=partitions.anchor_versions,
    check_specs=check_specs("anchor_set", partitions.anchor_versions, ANCHOR_CHECKS),
)
def anchor_set(context: dg.AssetExecutionContext, deployment: DeploymentParam) -> MaybeResult:
    """The numbers that a composite is measured against. `prism anchors` makes new versions."""
    version = int(context.partition_key.removeprefix("v"))
    with deployment.store.read() as tx:
        entry = anchor_entry(tx, version)
    yield dg.MaterializeResult(
        data_version=dg.DataVersion(entry.sha256),
        metadata=published_set(deployment, version).model_dump(mode="json", exclude={"text"}),
    )
    advice = "Restore the database from a backup, or calibrate and activate a new set."
    yield checked("frozen", entry.is_intact, advice=advice)


JOBS = [
    dg.define_asset_job(
        "open_round",
        [automodel_pin, open_round],
        description="Verify the pin, show the open round, and reveal the seeds that are due.",
    ),
    dg.define_asset_job("build_pack", [eval_pack], description="Build and adopt one tier's pack."),
    dg.define_asset_job("show_anchors", [anchor_set], description="Show and check one anchor set."),
]


@sensor(jobs=JOBS, minimum_interval_seconds=30)
def rounds(context: dg.SensorEvaluationContext, deployment: DeploymentParam) -> dg.SensorResult:
    """Materialises each round that opens or can be revealed, and the pack and anchor set in use."""
    settings = deployment.settings
    with deployment.store.read() as tx:
        number = max((round.number for round in tx.rounds.newest(1)), default=1)
        to_reveal = rounds_to_reveal(tx)
        statuses = {f"v{entry.version}": entry.status for entry in anchor_entries(tx)}
        in_use = f"v{version_in_use(settings, tx)}"
    round_work = "/".join(map(str, ["round", number, *to_reveal[:1]]))
    wanted: list[tuple[str, str, str | None]] = [(round_work, "open_round", None)]
    if settings.tier == "public_dev":
        wanted.append(("pack/public_dev", "build_pack", "public_dev"))
    elif settings.tier == "private" and settings.eval_assets_dir is None:
        wanted.append((f"pack/private/{number}", "build_pack", "private"))
    if in_use in statuses:
        wanted.append((f"anchors/{in_use}/{statuses[in_use]}", "show_anchors", in_use))
    requests = []
    for work, job_name, partition_key in wanted:
        attempts = Attempts.of(context.instance, work)
        if not attempts.succeeded and (request := attempts.next_request(job_name, partition_key)):
            requests.append(request)
    versions = partitions.anchor_versions
    known = versions.get_partition_keys(dynamic_partitions_store=context.instance)
    new = [key for key in statuses if key not in known]
    return dg.SensorResult(
        requests, dynamic_partitions_requests=[versions.build_add_request(new)] if new else []
    )


defs = dg.Definitions(
    [automodel_pin, open_round, eval_pack, anchor_set], jobs=JOBS, sensors=[rounds]
)
