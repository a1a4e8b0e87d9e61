"""Scores or grades every stored run again, in chunks that can go to Celery workers.

`rescoring` has one partition for each rule, and each covers all submissions, because Dagster's
cost is by the partition. No sensor launches these jobs: moving scores is the operator's decision.
"""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from prism_assets import partitions
from prism_assets.attempts import sensor
from prism_assets.defs.results import show_again
from prism_assets.defs.submissions import run_metrics
from prism_assets.display import table
from prism_assets.executor import FANS_OUT, check_terms, fan_out
from prism_assets.resources import DeploymentParam
from prism_services.foundations.rules import rule_names
from prism_services.grading.chunks import ChunkResults
from prism_services.grading.regrade import Regraded, apply_regrading, regrade_chunk, to_regrade
from prism_services.scoring import rescore
from prism_services.scoring.rescore_report import HEADERS, RescoreReport

MOVES_SHOWN = 200
Chunks = Iterator[dg.DynamicOutput[list[str]]]


class Rescore(dg.Config):
    dry_run: bool = False
    """Only show who would move."""


@dg.op(ins={"graded": dg.In(dg.Nothing)}, out=dg.DynamicOut(list[str]), tags=FANS_OUT)
def list_scored(context: dg.OpExecutionContext, deployment: DeploymentParam) -> Chunks:
    check_terms(context, deployment.settings)
    yield from fan_out(deployment.settings, rescore.to_rescore(deployment, context.partition_key))


@dg.op
def score_chunk(context: dg.OpExecutionContext, deployment: DeploymentParam, ids: list[str]) -> str:
    check_terms(context, deployment.settings)
    name = str(context.get_mapping_key())
    rescored = rescore.rescore_chunk(deployment, context.partition_key, ids)
    ChunkResults[rescore.Rescored](deployment.home, context.run_id).put(name, rescored)
    return name


@dg.op(out=dg.Out(dg.Nothing))
def apply_scores(
    context: dg.OpExecutionContext, config: Rescore, deployment: DeploymentParam, chunks: list[str]
) -> dg.Output[None]:
    check_terms(context, deployment.settings)
    results = ChunkResults[rescore.Rescored](deployment.home, context.run_id)
    plan = rescore.plan_of_chunks(deployment, context.partition_key, [*map(results.get, chunks)])
    report = RescoreReport.of(plan, deployment.settings)
    applies = not (config.dry_run or plan.preview_because)
    summary = report.summary if applies else report.preview
    moves = [move.cells for move in report.moves[:MOVES_SHOWN]]
    lines = (str(dict(zip(HEADERS, cells, strict=True))) for cells in moves)
    context.log.info("\n".join([summary, *lines]))
    if applies:
        rescore.apply_rescoring(deployment, plan)
    results.clear()
    return dg.Output(
        None,
        metadata={
            "summary": summary,
            "applied": applies,
            **report.model_dump(include={"runs", "changed", "champion_changes"}),
            "moved": len(report.moves),
            "moves": table(HEADERS, moves),
        },
    )


@dg.graph_asset(
    group_name="rescoring",
    partitions_def=partitions.rules,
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


rescore_job = dg.define_asset_job(
    "rescore",
    [rescoring],
    description="Show who moves under a rule, and apply it if it is the configured one.",
    tags=FANS_OUT,
)


@dg.op(out=dg.DynamicOut(list[str]), tags=FANS_OUT)
def list_corrected(context: dg.OpExecutionContext, deployment: DeploymentParam) -> Chunks:
    check_terms(context, deployment.settings)
    yield from fan_out(deployment.settings, to_regrade(deployment.store))


@dg.op
def grade_chunk(
    context: dg.OpExecutionContext, deployment: DeploymentParam, ids: list[str]
) -> list[str]:
    check_terms(context, deployment.settings)
    return regrade_chunk(deployment, ids, ChunkResults(deployment.home, context.run_id))


@dg.op
def apply_grades(
    context: dg.OpExecutionContext, deployment: DeploymentParam, chunks: list[list[str]]
) -> None:
    check_terms(context, deployment.settings)
    ids = sorted(id for chunk in chunks for id in chunk)
    results = ChunkResults[Regraded](deployment.home, context.run_id)
    apply_regrading(deployment, ids, results)
    results.clear()
    context.log.info(f"{len(ids)} run(s) were graded again. Their scores stay until a rescoring.")
    show_again(context, deployment.store, ids)


@dg.job(tags=FANS_OUT)
def regrade() -> None:
    """Grade again each run that was graded before its pack was corrected. Then rescore."""
    apply_grades(list_corrected().map(grade_chunk).collect())


@sensor(minimum_interval_seconds=30)
def rules(context: dg.SensorEvaluationContext, deployment: DeploymentParam) -> dg.SensorResult:
    """Adds a partition of `rescoring` for each rule. It launches nothing."""
    with deployment.store.read() as tx:
        names = rule_names(tx)
    known = context.instance.get_dynamic_partitions(str(partitions.rules.name))
    if new := [name for name in names if name not in known]:
        added = partitions.rules.build_add_request(new)
        return dg.SensorResult(dynamic_partitions_requests=[added])
    return dg.SensorResult(skip_reason="Every rule has its partition.")


defs = dg.Definitions([rescoring], jobs=[rescore_job, regrade], sensors=[rules])
