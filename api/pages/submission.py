"""Gathers what a submission's page shows. It shows summary figures, never an exam item."""

from api.pages.charts import curve_of
from api.pages.diff import diff_of
from prism_core.errors import Refusal
from prism_core.lifecycle import Status
from prism_core.submission import Json, Submission
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_services.reporting.leaderboard import entry_of, group_scores, latest_payout
from prism_services.reporting.visibility import patch_is_public
from prism_services.runs.schedule import place_of


def submission_view(platform: Platform, tx: Transaction, row: Submission) -> Json:
    runs, events = tx.runs.of(row.id), tx.submissions.events(row.id)
    run = tx.runs.latest(row.id)
    metrics = tx.runs.metrics(run.id) if run else None
    reported = metrics.telemetry.loss_series if metrics else []
    rejection = events[-1].detail if row.status is Status.REJECTED else None
    verdict = tx.runs.verdict(row.id, run.id) if run else None
    return {
        "row": row,
        "entry": entry_of(platform.settings, tx, row),
        "place": place_of(tx, row),
        "payout": latest_payout(tx),
        "events": events,
        "verdict": verdict or tx.runs.verdict(row.id, None),
        "findings": (rejection or {}).get("findings", []),
        "metrics": metrics,
        "scores": metrics and group_scores(platform.settings, tx, row.id, metrics),
        "loss": curve_of([(point.step, point.loss) for point in reported]),
        "runs": runs,
        "audits": tx.audits.of(row.id),
        **_patch(tx, row),
    }


def _patch(tx: Transaction, row: Submission) -> Json:
    if not patch_is_public(row):
        return {"diff": None, "no_diff": "The patch becomes public once it is scored or rejected."}
    try:
        return {"diff": diff_of(tx.submissions.bundle(row.id).patch)}
    except Refusal as refusal:  # the patch was accepted under an earlier release's rules
        return {"diff": None, "no_diff": f"The patch cannot be shown: {refusal}"}
