"""A submission's assets, from its patch to its score, with one partition for each submission.

Three short jobs carry a submission through, and none of them waits for a pod. Every asset is safe
to materialise again: its service looks at the store, and does only what is still to do.
"""

import functools

import dagster as dg

from eval_packs.grading.run_metrics import RunMetrics
from prism_assets import partitions
from prism_assets.defs.foundations import anchor_set, automodel_pin, eval_pack
from prism_assets.defs.results import (
    metrics_metadata,
    outcome_metadata,
    score_metadata,
    verdict_metadata,
)
from prism_assets.display import MaybeResult, check_specs, checked, is_backfill, table, with_checks
from prism_assets.partitions import all_partitions
from prism_assets.resources import ComputeParam, DeploymentParam, ReviewerParam, StoreParam
from prism_core.hotkeys import to_ss58
from prism_core.intake.patch import diffstat
from prism_core.submission import Json
from prism_resources.store import Store
from prism_services.audit.queue import show_waits
from prism_services.grading.grade import grade_run
from prism_services.runs.exam import stage_exam
from prism_services.runs.harvest import harvest
from prism_services.runs.launch import launch
from prism_services.scoring import score as scoring
from prism_services.screening import review as reviews
from prism_services.screening.screen import screen

submission_asset = functools.partial(
    dg.asset, group_name="submissions", partitions_def=partitions.submissions, output_required=False
)
METRICS_CHECKS = {
    "beats_unigram": "On held-out text the model does better than token frequencies alone.",
    "all_answered": "The model answered every request. One that it did not is graded as wrong.",
}
"""Warnings for the operator. They change no score."""


def if_reached(context: dg.AssetExecutionContext, store: Store, shown: Json | None) -> MaybeResult:
    """Materialises an asset with this metadata, or skips one that the submission has not reached.

    A backfill shows the submission's outcome instead of skipping.
    """
    if shown is None and is_backfill(context) and context.selected_asset_keys:
        with store.read() as tx:
            shown = outcome_metadata(tx, context.partition_key)
    if shown is not None:
        yield dg.MaterializeResult(metadata=shown)


@submission_asset(deps=[automodel_pin])
def submission(context: dg.AssetExecutionContext, store: StoreParam) -> MaybeResult:
    """A patch that the intake accepted, and that applies to the pin."""
    with store.read() as tx:
        row = tx.submissions.get(context.partition_key)
        bundle = tx.submissions.bundle(row.id)
    changes = diffstat(bundle.patch)
    files = ((file.path, file.added, file.deleted) for file in changes.files)
    yield dg.MaterializeResult(
        metadata={
            "miner": to_ss58(row.miner_hotkey),
            "label": dg.MetadataValue.text(row.label or ""),
            "profile": row.profile,
            "entry": dg.MetadataValue.text(bundle.entry),
            "files": table(("path", "added", "deleted"), files),
            "lines_added": changes.total_added,
        }
    )


@submission_asset(deps=[submission])
def screening(
    context: dg.AssetExecutionContext, deployment: DeploymentParam, reviewer: ReviewerParam
) -> MaybeResult:
    """The verdict of the copy gate, static rules and reviewer. Only a clean one leads to a pod."""
    verdict = screen(deployment, reviewer, context.partition_key)
    yield from if_reached(context, deployment.store, verdict_metadata(verdict) if verdict else None)


@submission_asset(deps=[screening], kinds={"pytorch"})
def pod_run(
    context: dg.AssetExecutionContext, deployment: DeploymentParam, compute: ComputeParam
) -> MaybeResult:
    """A detached examiner, training the model in a jail. Skipped until a machine is up."""
    shown = None
    if run := launch(deployment, compute, context.partition_key):
        rental = run.rental.model_dump() if run.rental else {}
        shown = {"pod": run.pod_id, "backend": run.backend, "payer": run.payer, **rental}
    yield from if_reached(context, deployment.store, shown)


@submission_asset(deps=[pod_run, all_partitions(eval_pack)])
def checkpoint(
    context: dg.AssetExecutionContext, deployment: DeploymentParam, compute: ComputeParam
) -> MaybeResult:
    """The trained weights, parked and hashed. Only then is the exam drawn and sent."""
    shown = None
    if run := stage_exam(deployment, compute, context.partition_key):
        shown = {
            "sha256": run.checkpoint_sha256,
            "path": dg.MetadataValue.path(deployment.home.run_files(run).checkpoint),
            "round": run.round,
            "pack": run.pack_digest,
        }
    yield from if_reached(context, deployment.store, shown)


@submission_asset(deps=[checkpoint])
def measurement(
    context: dg.AssetExecutionContext, deployment: DeploymentParam, compute: ComputeParam
) -> MaybeResult:
    """The model's raw responses, frozen as evidence. The pod is released, also after a failure."""
    shown = None
    if run := harvest(deployment, compute, context.partition_key):
        shown = {
            "evidence": dg.MetadataValue.path(deployment.home.run_files(run).evidence),
            "pod": run.pod_id,
            "cost_usd": run.cost_usd,
            "pod_is_gone": run.is_confirmed_gone,
        }
    yield from if_reached(context, deployment.store, shown)


@dg.multi_asset(
    specs=[
        dg.AssetSpec(
            "run_metrics",
            description="The responses, graded against a key that never left the master.",
            deps=[measurement],
            group_name="submissions",
            partitions_def=partitions.submissions,
            skippable=True,
        )
    ],
    check_specs=check_specs("run_metrics", partitions.submissions, METRICS_CHECKS),
    can_subset=True,
)
def run_metrics(context: dg.AssetExecutionContext, deployment: DeploymentParam) -> MaybeResult:
    if metrics := grade_run(deployment, context.partition_key):
        yield from with_checks(context, metrics_metadata(metrics), _check_metrics(metrics))
    else:
        yield from if_reached(context, deployment.store, None)


def _check_metrics(metrics: RunMetrics) -> list[dg.AssetCheckResult]:
    model, unigram = metrics.bits_per_byte, metrics.unigram_bits_per_byte
    return [
        checked(
            "beats_unigram",
            unigram is not None and model < unigram,
            advice="The model learnt next to nothing. If other runs fail this too, check the "
            "corpus and the recipe's caps; if not, nothing needs doing.",
            warns=True,
            bits_per_byte=model,
            unigram=unigram,
        ),
        checked(
            "all_answered",
            metrics.battery.unanswered == 0,
            advice="Read exam.log in the run's evidence. If many runs are cut short, raise "
            "PRISM_EVAL_BATTERY_BUDGET_S.",
            warns=True,
            unanswered=metrics.battery.unanswered,
        ),
    ]


@submission_asset(deps=[run_metrics])
def review(
    context: dg.AssetExecutionContext, deployment: DeploymentParam, reviewer: ReviewerParam
) -> MaybeResult:
    """The reviewer's verdict on the source together with what was measured."""
    verdict = reviews.review(deployment, reviewer, context.partition_key)
    yield from if_reached(context, deployment.store, verdict_metadata(verdict) if verdict else None)


@submission_asset(deps=[review, all_partitions(anchor_set)])
def score(context: dg.AssetExecutionContext, deployment: DeploymentParam) -> MaybeResult:
    """How a submission ended: its score of 0 to 1,000,000 and how it was earned, or its failure."""
    row = scoring.score(deployment, context.partition_key)
    show_waits(deployment)
    if row.status.is_final or is_backfill(context):
        with deployment.store.read() as tx:
            shown = score_metadata(tx, row.id)
        yield dg.MaterializeResult(metadata=shown)


JOBS = {
    "start": dg.define_asset_job(
        "start_submission",
        [submission, screening, pod_run],
        tags={"prism/step": "start"},
        description="Screen a submission and start its training.",
    ),
    "stage_exam": dg.define_asset_job(
        "stage_exam",
        [checkpoint],
        tags={"prism/step": "stage_exam", "dagster/priority": 1},
        description="Park the trained weights, and send the exam.",
    ),
    "finish": dg.define_asset_job(
        "finish_submission",
        [measurement, run_metrics, review, score],
        tags={"prism/step": "finish", "dagster/priority": 2},
        description="Harvest a run, release its pod, then grade, review and score it.",
    ),
}
"""By the step of `schedule.next_step` that each job takes."""

defs = dg.Definitions(
    [submission, screening, pod_run, checkpoint, measurement, run_metrics, review, score],
    jobs=JOBS.values(),
)
