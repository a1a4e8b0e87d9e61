"""No sensor launches these. Moving scores is the operator's decision."""

from collections.abc import Iterator

import dagster as dg

from prism_assets.rescoring import assets
from prism_assets.rescoring.executor import FANS_OUT, check_terms, fan_out
from prism_assets.shared import PlatformParam
from prism_services.grading.chunks import ChunkResults
from prism_services.grading.regrade import apply_regrading, regrade_chunk, to_regrade

rescore = dg.define_asset_job(
    "rescore",
    selection=[assets.rescoring],
    description="Show who moves under a rule, and apply it if it is the configured one.",
    tags=FANS_OUT,
)


@dg.op(out=dg.DynamicOut(list[str]), tags=FANS_OUT)
def list_corrected(
    context: dg.OpExecutionContext, platform: PlatformParam
) -> Iterator[dg.DynamicOutput[list[str]]]:
    check_terms(context, platform)
    yield from fan_out(platform, to_regrade(platform))


@dg.op
def grade_chunk(
    context: dg.OpExecutionContext, platform: PlatformParam, ids: list[str]
) -> list[str]:
    check_terms(context, platform)
    return regrade_chunk(platform, ids, ChunkResults(platform, context.run_id))


@dg.op
def apply_grades(
    context: dg.OpExecutionContext, platform: PlatformParam, chunks: list[list[str]]
) -> None:
    check_terms(context, platform)
    ids = sorted(id for chunk in chunks for id in chunk)
    apply_regrading(platform, ids, ChunkResults(platform, context.run_id))
    ChunkResults(platform, context.run_id).clear()
    context.log.info(f"{len(ids)} run(s) were graded again. Their scores stay until a rescoring.")


@dg.job(tags=FANS_OUT)
def regrade() -> None:
    """Grade again each run that was graded before its pack was corrected. Then rescore."""
    apply_grades(list_corrected().map(grade_chunk).collect())
