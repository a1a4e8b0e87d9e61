"""One partition a rule. Each covers all submissions, as Dagster's cost is by the partition."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from prism_assets.display import table
from prism_assets.partitions import rules
from prism_assets.rescoring.executor import FANS_OUT, check_terms, fan_out
from prism_assets.shared import PlatformParam
from prism_assets.submissions.assets import run_metrics
from prism_services.grading.chunks import ChunkResults
from prism_services.scoring import rescore
from prism_services.scoring.rescore_report import HEADERS, RescoreReport

MOVES_SHOWN = 200


class Rescore(dg.Config):
    dry_run: bool = False
    """Only show who would move."""


@dg.op(ins={"graded": dg.In(dg.Nothing)}, out=dg.DynamicOut(list[str]), tags=FANS_OUT)
def list_scored(
    context: dg.OpExecutionContext, platform: PlatformParam
) -> Iterator[dg.DynamicOutput[list[str]]]:
    check_terms(context, platform)
    yield from fan_out(platform, rescore.to_rescore(platform, context.partition_key))


@dg.op
def score_chunk(context: dg.OpExecutionContext, platform: PlatformParam, ids: list[str]) -> str:
    check_terms(context, platform)
    name = str(context.get_mapping_key())
    rescored = rescore.rescore_chunk(platform, context.partition_key, ids)
    ChunkResults[rescore.Rescored](platform, context.run_id).put(name, rescored)
    return name


@dg.op(out=dg.Out(dg.Nothing))
def apply_scores(
    context: dg.OpExecutionContext, config: Rescore, platform: PlatformParam, chunks: list[str]
) -> dg.Output[None]:
    check_terms(context, platform)
    tray = ChunkResults[rescore.Rescored](platform, context.run_id)
    plan = rescore.plan_of_chunks(platform, context.partition_key, [*map(tray.get, chunks)])
    report = RescoreReport.of(plan, platform.settings)
    shown = [dict(zip(HEADERS, move.cells, strict=True)) for move in report.moves[:MOVES_SHOWN]]
    context.log.info("\n".join([report.summary, *map(str, shown)]))
    if applies := not (config.dry_run or plan.preview_because):
        rescore.apply_rescoring(platform, plan)
    tray.clear()
    return dg.Output(
        None,
        metadata={
            "summary": report.summary,
            "applied": applies,
            **report.model_dump(include={"runs", "changed", "champion_changes"}),
            "moved": len(report.moves),
            "moves": table(HEADERS, (move.cells for move in report.moves[:MOVES_SHOWN])),
        },
    )


@dg.graph_asset(
    group_name="rescoring",
    partitions_def=rules,
    ins={
        "graded": dg.AssetIn(
            run_metrics.key, partition_mapping=dg.AllPartitionMapping(), dagster_type=dg.Nothing
        )
    },
    config=dg.ConfigMapping(
        lambda config: {"apply_scores": {"config": config}}, Rescore.to_config_schema()
    ),
)
def rescoring(graded: Any) -> Any:
    """Who moves under a rule. The configured rule is then applied; any other is a preview."""
    return apply_scores(list_scored(graded).map(score_chunk).collect())
