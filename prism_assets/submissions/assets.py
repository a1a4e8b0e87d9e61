"""One partition a submission. Every step is safe to repeat, and repeating one rents nothing."""

import functools

import dagster as dg

from prism_assets.display import table
from prism_assets.foundations.assets import anchor_set, automodel_pin, eval_pack
from prism_assets.partitions import submissions
from prism_assets.shared import MaybeResult, PlatformParam, nothing_to_check
from prism_assets.submissions import checks, metadata
from prism_core.hotkeys import to_ss58
from prism_core.intake import diffstat
from prism_core.outcome import Score
from prism_services.grading.grade import grade_run
from prism_services.runs.exam import stage_exam
from prism_services.runs.harvest import harvest
from prism_services.runs.launch import launch
from prism_services.runs.results import run_files
from prism_services.scoring import score as scoring
from prism_services.screening import review as reviews
from prism_services.screening.screen import screen

step_asset = functools.partial(
    dg.asset, group_name="submissions", partitions_def=submissions, output_required=False
)


@step_asset(deps=[automodel_pin])
def submission(context: dg.AssetExecutionContext, platform: PlatformParam) -> MaybeResult:
    """A patch that the intake accepted, and that applies to the pin."""
    with platform.store.read() as tx:
        row = tx.submissions.get(context.partition_key)
        bundle = tx.submissions.bundle(row.id)
    changes = diffstat(bundle.patch)
    yield dg.MaterializeResult(
        metadata={
            "miner": to_ss58(row.miner_hotkey),
            "label": dg.MetadataValue.text(row.label or ""),
            "profile": row.profile,
            "entry": dg.MetadataValue.text(bundle.entry),
            "files": table(
                ("path", "added", "deleted"), ((f.path, f.added, f.deleted) for f in changes.files)
            ),
            "lines_added": changes.total_added,
        }
    )


@step_asset(deps=[submission])
def screening(context: dg.AssetExecutionContext, platform: PlatformParam) -> MaybeResult:
    """The verdict of the copy gate, static rules and reviewer. Only a clean one leads to a pod."""
    if verdict := screen(platform, context.partition_key):
        yield dg.MaterializeResult(metadata=metadata.of_verdict(verdict))


@step_asset(deps=[screening], kinds={"pytorch"})
def pod_run(context: dg.AssetExecutionContext, platform: PlatformParam) -> MaybeResult:
    """A detached examiner, training the model in a jail. Skipped until a machine is up."""
    if run := launch(platform, context.partition_key):
        yield dg.MaterializeResult(
            metadata={
                "pod": run.pod_id,
                "backend": run.backend,
                "payer": run.payer,
                **(run.rental.model_dump() if run.rental else {}),
            }
        )


@step_asset(deps=[pod_run, dg.AssetDep(eval_pack, partition_mapping=dg.AllPartitionMapping())])
def checkpoint(context: dg.AssetExecutionContext, platform: PlatformParam) -> MaybeResult:
    """The trained weights, parked and hashed. Only then is the exam drawn and sent."""
    if run := stage_exam(platform, context.partition_key):
        yield dg.MaterializeResult(
            metadata={
                "sha256": run.checkpoint_sha256,
                "path": dg.MetadataValue.path(run_files(platform, run).checkpoint),
                "round": run.round,
                "pack": run.pack_digest,
            }
        )


@step_asset(deps=[checkpoint])
def measurement(context: dg.AssetExecutionContext, platform: PlatformParam) -> MaybeResult:
    """The model's raw responses, frozen as evidence. The pod is released, also after a failure."""
    if run := harvest(platform, context.partition_key):
        evidence = dg.MetadataValue.path(run_files(platform, run).evidence)
        yield dg.MaterializeResult(
            metadata={
                "evidence": evidence,
                "pod": run.pod_id,
                "cost_usd": run.cost_usd,
                "pod_is_gone": run.is_confirmed_gone,
            }
        )


@step_asset(
    deps=[measurement],
    check_specs=checks.RUN_METRICS,
)
def run_metrics(context: dg.AssetExecutionContext, platform: PlatformParam) -> MaybeResult:
    """The responses, graded against a key that never left the master. Needs no pod."""
    if metrics := grade_run(platform, context.partition_key):
        yield dg.MaterializeResult(
            metadata=metadata.of_metrics(metrics),
            check_results=checks.check_metrics(metrics),
        )
    else:
        for check in checks.RUN_METRICS:
            yield nothing_to_check(check.name, "This submission has no measured run.")


@step_asset(deps=[run_metrics])
def review(context: dg.AssetExecutionContext, platform: PlatformParam) -> MaybeResult:
    """The reviewer's verdict on the source together with what was measured."""
    if verdict := reviews.review(platform, context.partition_key):
        yield dg.MaterializeResult(metadata=metadata.of_verdict(verdict))


@step_asset(deps=[review, dg.AssetDep(anchor_set, partition_mapping=dg.AllPartitionMapping())])
def score(context: dg.AssetExecutionContext, platform: PlatformParam) -> MaybeResult:
    """The score, 0 to 1,000,000, with how far it can be trusted. It enters the outbox."""
    row = scoring.score(platform, context.partition_key)
    if isinstance(row.outcome, Score) and row.labels:
        with platform.store.read() as tx:
            timeline = metadata.timeline(tx.submissions.events(row.id))
        yield dg.MaterializeResult(
            metadata={"score": row.outcome.value, **row.labels.model_dump(), "timeline": timeline}
        )
