"""The end of an audit: its evidence is frozen, and its result becomes the score."""

import shutil
from pathlib import Path

from prism_core.audit import Report
from prism_core.evidence import MANIFEST
from prism_core.lifecycle import SlotState
from prism_core.outcome import value_of
from prism_core.review import Finding, Verdict
from prism_core.scoring.final import Rule
from prism_core.submission import Json, Run
from prism_resources import evidence
from prism_resources.files import atomic_path
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_resources.store.audits import Audit
from prism_services.audit import report as files
from prism_services.audit.queue import show_waits
from prism_services.audit.report import audited_responses
from prism_services.foundations.rules import anchor_set
from prism_services.grading.grade import grade_audit, save_metrics
from prism_services.runs.results import EXAM_LOG, RESPONSES, audit_evidence, run_files
from prism_services.runs.steps import step
from prism_services.scoring.score import labels_of, record_score, score_under

REVIEWER = "audit"
EXAM_FAILED = "audit_exam_failed"


def settle(platform: Platform, audit: Audit, report: Report) -> Audit:
    """Metrics, verdict, score and slot change in one transaction. The old score stays on record."""
    with step(platform, audit.submission_id) as (submission, run):
        assert run is not None
        metrics = None
        if report.pod_gap is not None:
            _freeze(platform, audit, run, report)
            metrics = grade_audit(platform, submission, run, audit.id)
        with platform.store.write() as tx:
            if metrics is not None:
                save_metrics(tx, run, metrics)
            result = _rescore(tx, run, report.findings)
            result["report"] = report.model_dump(mode="json")
            audit = tx.audits.update(audit.id, "failed" if report.findings else "passed", result)
            show_waits(platform, tx)
            return audit


def _rescore(tx: Transaction, run: Run, findings: list[Finding]) -> Json:
    id = run.submission_id
    row, metrics, review = (
        tx.submissions.get(id),
        tx.runs.metrics(run.id),
        tx.runs.verdict(id, run.id),
    )
    assert metrics is not None and review is not None
    verdict = review
    if findings:
        verdict = Verdict.against(findings, reviewer=REVIEWER)
        if verdict.cheat_codes == (EXAM_FAILED,):  # unpaid, but nothing was proved
            verdict = verdict.model_copy(update={"verdict": "suspicious"})
        else:
            tx.slots.settle(id, SlotState.REJECTED)
        tx.audits.overrule(run.id, verdict)  # or the next rescoring would pay it again
        tx.submissions.update(id, error_detail=verdict.rationale)
    mode, _, anchor_version = tx.scores.scales(id)[id]
    rule = Rule(mode, None if anchor_version is None else anchor_set(tx, anchor_version))
    scored = score_under(rule, id, metrics, verdict, require_private=False)
    labels = labels_of(row, metrics, verdict).model_copy(update={"audited": not findings})
    record_score(tx, id, rule, scored, labels)
    return {
        "score_before": value_of(row.outcome),
        "score": value_of(scored.outcome),
        "review": review.model_dump(mode="json"),
    }


def _freeze(platform: Platform, audit: Audit, run: Run, report: Report) -> None:
    """A whole evidence folder, so that whatever reads a pod's reads this one too."""
    destination = audit_evidence(platform, run, audit.id)
    if destination.exists():
        return
    frozen, results = run_files(platform, run).evidence, files.results_folder(platform, audit)
    renamed = {RESPONSES: files.POD_RESPONSES, EXAM_LOG: f"pod.{EXAM_LOG}"}
    with atomic_path(destination) as partial:
        partial.mkdir()
        for path in (*_files(frozen), *_files(results)):
            shutil.copyfile(path, partial / renamed.get(path.name, path.name))
        audited_responses(frozen, results).write(partial / RESPONSES)
        (partial / files.REPORT).write_text(report.model_dump_json(indent=1), encoding="utf-8")
        evidence.freeze(partial)


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("[!.]*") if path.name != MANIFEST]
