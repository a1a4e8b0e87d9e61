"""One partition a rule. Each covers all submissions, as Dagster's cost is by the partition."""

import time
from collections.abc import Callable

import dagster as dg

from prism_assets.display import table
from prism_assets.partitions import rules
from prism_assets.shared import PlatformParam, Result
from prism_assets.submissions.assets import run_metrics
from prism_services.rescore import apply_rescoring, plan_rescoring
from prism_services.rescore_report import HEADERS, Report

MOVES_SHOWN = 200
PROGRESS_PERIOD_S = 5


class Rescore(dg.Config):
    dry_run: bool = False
    """Only show who would move."""


@dg.asset(
    group_name="rescoring",
    partitions_def=rules,
    deps=[dg.AssetDep(run_metrics, partition_mapping=dg.AllPartitionMapping())],
)
def rescoring(
    context: dg.AssetExecutionContext, config: Rescore, platform: PlatformParam
) -> Result:
    """Who moves under a rule. The configured rule is then applied; any other is a preview."""
    plan = plan_rescoring(platform, context.partition_key, progress=_now_and_then(context.log.info))
    report = Report.of(plan, platform.settings)
    shown = [dict(zip(HEADERS, move.cells, strict=True)) for move in report.moves[:MOVES_SHOWN]]
    context.log.info("\n".join([report.summary, *map(str, shown)]))
    if applies := not (config.dry_run or plan.preview_because):
        apply_rescoring(platform, plan)
    return dg.MaterializeResult(
        metadata={
            "summary": report.summary,
            "applied": applies,
            **report.model_dump(include={"runs", "changed", "champion_changes"}),
            "moved": len(report.moves),
            "moves": table(HEADERS, (move.cells for move in report.moves[:MOVES_SHOWN])),
        }
    )


def _now_and_then(log: Callable[[str], None]) -> Callable[[str], None]:
    """Each line of a run's log is a write to Dagster's store."""
    due = 0.0

    def show(text: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + PROGRESS_PERIOD_S
            log(text)

    return show
