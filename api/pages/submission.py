"""Gathers what a submission's page and a comparison show: summary figures, never an exam item."""

from api.pages.charts import curve_of, learning_chart
from api.pages.diff import diff_of, differences
from prism_core.errors import Refusal
from prism_core.lifecycle import Status
from prism_core.submission import Json, Submission
from prism_resources.platform import Platform
from prism_resources.runs import Run
from prism_resources.store import Transaction
from prism_services.reporting.advice import advice
from prism_services.reporting.leaderboard import Field, entry_of, group_scores, latest_payout
from prism_services.reporting.results import Results
from prism_services.reporting.visibility import (
    patch_is_public,
    why_evidence_withheld,
    why_zip_withheld,
)
from prism_services.runs.schedule import place_of


def submission_view(platform: Platform, tx: Transaction, row: Submission, field: Field) -> Json:
    runs, events = tx.runs.of(row.id), tx.submissions.events(row.id)
    run, own = tx.runs.latest(row.id), Results.of(tx, row)
    metrics, rival = own.metrics, field.rival_of(row)
    sides = [own, Results.of(tx, rival)] if metrics and rival else [own]
    reported = metrics.telemetry.loss_series if metrics else []
    rejection = events[-1].detail if row.status is Status.REJECTED else None
    verdict = tx.runs.verdict(row.id, run.id) if run else None
    return {
        "row": row,
        "entry": entry_of(platform.settings, tx, row),
        "field": field,
        "rival": rival,
        "sides": sides,
        "learning": learning_chart([each.learning_curve for each in sides]),
        "advice": advice(tx, row),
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
        "downloads": _downloads(tx, row, run, is_graded=metrics is not None),
        **_patch(tx, row),
    }


def _downloads(tx: Transaction, row: Submission, run: Run | None, *, is_graded: bool) -> Json:
    """Returns, for each file that the submission has, why it is withheld, or None if it is not."""
    if not patch_is_public(row):
        return {}
    export = {"export": why_evidence_withheld(tx, run)} if run and is_graded else {}
    return {"zip": why_zip_withheld(tx, row, run), **export}


def _patch(tx: Transaction, row: Submission) -> Json:
    if not patch_is_public(row):
        return {"diff": None, "no_diff": "The patch becomes public once it is scored or rejected."}
    try:
        return {"diff": diff_of(tx.submissions.bundle(row.id).patch)}
    except Refusal as refusal:  # the patch was accepted under an earlier release's rules
        return {"diff": None, "no_diff": f"The patch cannot be shown: {refusal}"}


def comparison_view(tx: Transaction, a: Submission, b: Submission, field: Field) -> Json:
    sides = [Results.of(tx, a), Results.of(tx, b)]
    return {
        "sides": sides,
        "field": field,
        "learning": learning_chart([each.learning_curve for each in sides]),
        **_patches(tx, a, b),
    }


def _patches(tx: Transaction, a: Submission, b: Submission) -> Json:
    """Compares nothing unless both patches are public: even "the same" tells of a private one."""
    if not (patch_is_public(a) and patch_is_public(b)):
        why = "Patches are compared once both are public, which is when scored or rejected."
        return {"patches": None, "no_patches": why}
    try:
        return {"patches": differences(*(tx.submissions.bundle(row.id).patch for row in (a, b)))}
    except Refusal as refusal:
        return {"patches": None, "no_patches": f"The patches cannot be compared: {refusal}"}
