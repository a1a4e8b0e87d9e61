"""Shows a submission's metrics and score in the UI, and keeps what is shown up to date.

A score also changes outside its asset: by an audit, a rescoring, a rejection or a failure. The
`new_scores` sensor follows the store's scores, and has each such change materialised.
"""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from eval_packs.grading.run_metrics import RunMetrics
from prism_assets import partitions
from prism_assets.attempts import Attempts, sensor, sensor_result
from prism_assets.display import plot, table
from prism_assets.resources import DeploymentParam, StoreParam
from prism_core.lifecycle import Status
from prism_core.outcome import Score, value_of
from prism_core.review import Verdict
from prism_core.submission import Event, Json
from prism_resources.runs import Run
from prism_resources.store import Store, Transaction
from prism_services.foundations.rules import rule_of_score
from prism_services.grading.measurements import score_under

SCORES_A_RUN = 200
FIGURES = {
    "bits_per_byte",
    "n_params",
    "tokens_seen",
    "wall_clock_seconds",
    "eval_tier",
    "replay_digest",
}


def verdict_metadata(verdict: Verdict) -> Json:
    return {
        **verdict.model_dump(include={"verdict", "reviewer", "nearest_id", "similarity_bps"}),
        "cheat_codes": ", ".join(verdict.cheat_codes),
        "rationale": dg.MetadataValue.text(verdict.rationale),
    }


def metrics_metadata(metrics: RunMetrics) -> Json:
    """Each measured figure is also an entry of its own, which the UI plots across submissions."""
    graded, chance = metrics.battery.metrics, metrics.battery.chance
    measured = {key: metric.value for key, metric in graded.items() if not metric.censored}
    rows = (
        (key, measured.get(key, "unmeasured"), chance.get(key), len(each.clusters), each.censored)
        for key, each in graded.items()
    )
    shown: Json = {"battery": table(("metric", "value", "chance", "items", "censored"), rows)}
    reported = metrics.telemetry.loss_series
    if losses := [(point.step, point.loss) for point in reported if point.loss is not None]:
        shown["loss, self-reported"] = plot(losses, x="step", y="loss")
    if curve := [(point.bytes_seen, point.probe_bits_per_byte) for point in metrics.probe_curve]:
        shown["learning curve"] = plot(curve, x="bytes trained on", y="held-out bits per byte")
    return shown | metrics.model_dump(include=FIGURES) | measured


def outcome_metadata(tx: Transaction, submission_id: str) -> Json:
    """Returns where a submission stands, how it got there, and what its pods cost."""
    row, events = tx.submissions.get(submission_id), tx.submissions.events(submission_id)
    timeline = (
        (event.stage.value, round((event.at_ms - events[0].at_ms) / 1000), _note(event))
        for event in events
    )
    costs = [run.cost_usd for run in tx.runs.of(submission_id) if run.cost_usd is not None]
    return {
        "outcome": "scored" if row.status is Status.TERMINATED else row.status.value,
        **({"reason": dg.MetadataValue.text(row.error_detail)} if row.error_detail else {}),
        "timeline": table(("stage", "seconds after intake", "note"), timeline),
        "cost_usd": sum(costs) if costs else "none recorded",
    }


def _note(event: Event) -> str:
    detail = event.detail or {}
    return str(detail.get("note") or detail.get("error") or detail.get("pod_id") or "")[:300]


def score_metadata(tx: Transaction, submission_id: str) -> Json:
    """`score_id` names the newest score record, so the sensor can tell whether this is current."""
    row, run = tx.submissions.get(submission_id), tx.runs.latest(submission_id)
    shown: Json = {"score": row.outcome.value} if isinstance(row.outcome, Score) else {}
    if shown:
        shown["standing"] = "verified" if row.is_verified else "claim"
        shown["sealed_loss"] = "unmeasured" if row.sealed_loss is None else row.sealed_loss
        shown["waiting_for"] = dg.MetadataValue.text(row.waiting_for or "nothing")
    if shown and run and tx.corrections.in_force(run.pack_digest):
        shown |= _after_rescoring(tx, run)
    return {
        **shown,
        **outcome_metadata(tx, submission_id),
        **(row.labels.model_dump() if row.labels else {}),
        "score_id": tx.scores.latest_id(submission_id) or 0,
    }


def _after_rescoring(tx: Transaction, run: Run) -> Json:
    """A regrade changes the metrics at once, but the score only at the next rescoring."""
    id = run.submission_id
    metrics, verdict = tx.runs.metrics_json(run.id), tx.runs.verdict(id, run.id)
    if metrics is None or verdict is None:
        return {}
    rule, row = rule_of_score(tx, id), tx.submissions.get(id)
    scored = score_under(
        rule, id, metrics, verdict, require_private=False, sealed_loss=row.sealed_loss
    )
    is_same = scored.outcome == row.outcome
    return {} if is_same else {"score_after_rescoring": value_of(scored.outcome)}


def show_again(context: dg.OpExecutionContext, store: Store, ids: Sequence[str]) -> None:
    """Materialises `score` for these submissions, and `run_metrics` where that has changed."""
    context.instance.add_dynamic_partitions(str(partitions.submissions.name), ids)
    for id in ids:
        with store.read() as tx:
            run, of_score = tx.runs.latest(id), score_metadata(tx, id)
            metrics = tx.runs.metrics(run.id) if run else None
        digest_shown = _last_shown(context.instance, "run_metrics", id, "replay_digest")
        if metrics is not None and metrics.replay_digest != digest_shown:
            shown = metrics_metadata(metrics)
            context.log_event(dg.AssetMaterialization("run_metrics", metadata=shown, partition=id))
        context.log_event(dg.AssetMaterialization("score", metadata=of_score, partition=id))


def _last_shown(instance: dg.DagsterInstance, asset: str, submission_id: str, key: str) -> Any:
    of_partition = dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=[submission_id])
    for record in instance.fetch_materializations(of_partition, limit=1).records:
        if record.asset_materialization and key in record.asset_materialization.metadata:
            return record.asset_materialization.metadata[key].value
    return None


class ToShow(dg.Config):
    submission_ids: list[str]


@dg.op
def show(context: dg.OpExecutionContext, config: ToShow, store: StoreParam) -> None:
    show_again(context, store, config.submission_ids)


@dg.job
def show_scores() -> None:
    """Show the scores and metrics that changed outside their assets. It stores nothing."""
    show()


@sensor(jobs=[show_scores], minimum_interval_seconds=10)
def new_scores(context: dg.SensorEvaluationContext, deployment: DeploymentParam) -> dg.SensorResult:
    """Has `score` show each outcome that an audit, rescoring, rejection or failure recorded."""
    with deployment.store.read() as tx:
        scores = tx.scores.made_after(int(context.cursor or 0), SCORES_A_RUN)
    unshown = [
        (score_id, id)
        for score_id, id in scores
        if (_last_shown(context.instance, "score", id, "score_id") or 0) < score_id
    ]
    if not unshown:
        cursor = str(scores[-1][0]) if scores else None
        return dg.SensorResult(skip_reason="Every score is shown.", cursor=cursor)
    attempts = Attempts.of(context.instance, f"show/{unshown[0][0]}")
    to_show = ToShow(submission_ids=sorted({id for _, id in unshown}))
    return sensor_result([attempts.next_request(show_scores.name, show=to_show)])


defs = dg.Definitions(jobs=[show_scores], sensors=[new_scores])
