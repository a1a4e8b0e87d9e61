"""Ends an audit: freezes its evidence, and makes its result the submission's score."""

import shutil

from prism_core.audit import AuditReport
from prism_core.evidence import MANIFEST
from prism_core.lifecycle import SlotState
from prism_core.outcome import value_of
from prism_core.review import Verdict
from prism_resources import evidence
from prism_resources.deployment import Deployment
from prism_resources.files import atomic_path
from prism_resources.home import Home
from prism_resources.runs import Run
from prism_resources.store import Transaction
from prism_resources.store.audits import Audit, AuditOutcome
from prism_services.audit.report import POD_RESPONSES, REPORT, audited_responses
from prism_services.foundations.rules import rule_of_score
from prism_services.grading.grade import grade_audit, save_metrics
from prism_services.grading.measurements import labels_of, score_under
from prism_services.runs.results import EXAM_LOG, RESPONSES
from prism_services.runs.steps import step
from prism_services.scoring.score import record_score

REVIEWER = "audit"
EXAM_FAILED = "audit_exam_failed"


def settle(deployment: Deployment, audit: Audit, report: AuditReport) -> Audit:
    """Changes the metrics, verdict, score and slot in one transaction. The old score is kept."""
    with step(deployment, audit.submission_id) as (submission, run):
        assert run is not None
        metrics = None
        if report.pod_gap is not None:
            _freeze(deployment.home, audit, run, report)
            metrics = grade_audit(deployment, submission, run, audit.id)
        with deployment.store.write() as tx:
            if metrics is not None:
                save_metrics(tx, run, metrics)
            outcome = _rescore(tx, run, report)
            return tx.audits.update(audit.id, "failed" if report.findings else "passed", outcome)


def _rescore(tx: Transaction, run: Run, report: AuditReport) -> AuditOutcome:
    id, findings = run.submission_id, report.findings
    row = tx.submissions.get(id)
    metrics, review = tx.runs.metrics(run.id), tx.runs.verdict(id, run.id)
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
    rule = rule_of_score(tx, id)
    scored = score_under(rule, id, metrics.to_json(), verdict, require_private=False)
    labels = labels_of(row.profile, metrics, verdict).model_copy(update={"audited": not findings})
    record_score(tx, id, rule, scored, labels)
    before, after = value_of(row.outcome), value_of(scored.outcome)
    return AuditOutcome(score_before=before, score=after, review=review, report=report)


def _freeze(home: Home, audit: Audit, run: Run, report: AuditReport) -> None:
    """Writes a whole evidence folder, so that whatever reads a pod's evidence reads an audit's."""
    destination = home.run_files(run).evidence_of(audit.id)
    if destination.exists():
        return
    frozen, results = home.run_files(run).evidence, home.audit_results(audit.id)
    renamed = {RESPONSES: POD_RESPONSES, EXAM_LOG: f"pod.{EXAM_LOG}"}
    with atomic_path(destination) as partial:
        partial.mkdir()
        for path in (*frozen.glob("[!.]*"), *results.glob("[!.]*")):
            if path.name != MANIFEST:
                shutil.copyfile(path, partial / renamed.get(path.name, path.name))
        audited_responses(frozen, results).write(partial / RESPONSES)
        (partial / REPORT).write_text(report.model_dump_json(indent=1), encoding="utf-8")
        evidence.freeze(partial)
