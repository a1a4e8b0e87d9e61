"""Compares a claim with what the audit compute measured, and records the audit's verdict."""

import dataclasses
import shutil
from collections import defaultdict
from collections.abc import Sequence

from eval_packs import Key, grade
from eval_packs.exam.key import TextEntry
from eval_packs.grading.marking import mark
from eval_packs.grading.metrics import bits_per_byte, usable_loss
from eval_packs.grading.run_metrics import RunMetrics
from harness.protocol.exam import Responses
from prism_core import audit as rules
from prism_core.audit import AuditReport, Marked, MarkedExam
from prism_core.errors import OperatorFault
from prism_core.lifecycle import SlotState
from prism_core.outcome import NoScore, value_of
from prism_core.review import Finding, Verdict
from prism_resources import evidence
from prism_resources.deployment import Deployment
from prism_resources.home import Home
from prism_resources.runs import Run
from prism_resources.store import Transaction
from prism_resources.store.audits import Audit, AuditOutcome
from prism_services.foundations.rules import rule_in_force
from prism_services.grading.grade import grade_standing, save_files, save_metrics
from prism_services.grading.measurements import findings, labels_of, score_under
from prism_services.runs.results import RESPONSES, Harvest
from prism_services.runs.steps import step
from prism_services.scoring.score import is_verified, record_score, score_again

REPORT = "audit.json"
REVIEWER = "audit"
EXAM_FAILED, NOT_VERIFIABLE = "audit_exam_failed", "not_verifiable"
UNPROVED = {EXAM_FAILED: SlotState.REGISTERED, NOT_VERIFIABLE: SlotState.OPEN}
"""Findings that stop all pay but prove no cheating, each with what becomes of the slot."""
MIN_RETRAINED_TOKENS = 0.98
"""Of the claim's. A machine that the wall cap stopped short of that convicts nobody."""


def checkpoint_report(home: Home, audit: Audit, claim: Run) -> AuditReport:
    """Compares the pod's answers with those of its checkpoint here, if that has been examined."""
    files = home.run_files(claim)
    report = AuditReport(pod_manifest_sha256=evidence.check(files.evidence).sha256)
    if not (path := files.evidence_of(audit.id) / RESPONSES).exists():
        return report
    pod, responses = Harvest.read(files.evidence), Responses.read(path)
    gap = rules.gap_between(_marked_exam(pod.key, pod.responses), _marked_exam(pod.key, responses))
    ours = findings(dataclasses.replace(pod, responses=responses), grade(pod.key, responses))
    found = [*rules.pod_findings(gap), *ours]
    return report.model_copy(update={"pod_gap": gap, "findings": found})


def settle_claim(deployment: Deployment, audit: Audit, report: AuditReport) -> Audit:
    """Ends an audit that has no verification. Without a finding, the score stays as it is."""
    with step(deployment, audit.submission_id) as (before, _), deployment.store.write() as tx:
        review = tx.runs.verdict(before.id, audit.run_id)
        assert review is not None
        if report.findings:
            overrule(tx, before.id, report.findings)
        return _end(tx, audit, value_of(before.outcome), review, report)


def settle_verification(deployment: Deployment, audit: Audit, claim: Run, run: Run) -> Audit:
    """Makes the verification the submission's run, and its result the score, in one transaction."""
    settings, report = deployment.settings, checkpoint_report(deployment.home, audit, claim)
    with step(deployment, audit.submission_id) as (before, _):
        grading, id = grade_standing(deployment, before, run), before.id
        with deployment.store.read() as tx:
            claimed, review = tx.runs.metrics(claim.id), tx.runs.verdict(id, claim.id)
            rule = rule_in_force(settings, tx)
        assert claimed is not None and review is not None
        metrics, private = grading.metrics, settings.requires_private
        scored = score_under(rule, id, metrics.to_json(), review, require_private=private)
        if isinstance(scored.outcome, NoScore):
            raise OperatorFault(str(scored.why))
        gap = rules.loss_gap(claimed.bits_per_byte, metrics.bits_per_byte)
        lead = rules.lead_between(claimed.battery.g2_results, metrics.battery.g2_results)
        is_slower = _fell_behind(claimed, metrics)
        found = [*metrics.cheatguard.findings]
        if claim.terms_id == run.terms_id and not is_slower:
            found += rules.retrained_findings(gap, lead)
        report = report.model_copy(
            update={"retrained_gap": gap, "g2_lead": lead, "findings": found}
        )
        save_files(deployment, run, grading)
        with deployment.store.write() as tx:
            tx.runs.update(run.id, state="harvested")
            save_metrics(tx, run, metrics)
            tx.runs.save_verdict(id, run.id, review)
            labels = labels_of(before.profile, metrics, review)
            trust = {"audited": not found, "verified": is_verified(tx, run)}
            record_score(tx, id, rule, scored, labels.model_copy(update=trust))
            if found:
                overrule(tx, id, found)
            elif is_slower:  # which is the operator's doing, so the miner may enter again
                tx.slots.settle(id, SlotState.OPEN)
            ended = _end(tx, audit, value_of(before.outcome), review, report)
    shutil.rmtree(deployment.home.run_files(run).exam, ignore_errors=True)
    return ended


def overrule(tx: Transaction, submission_id: str, found: Sequence[Finding]) -> None:
    """Replaces the verdict on a submission's run, so that no rescoring can give it a score back."""
    run, verdict = tx.runs.latest(submission_id), Verdict.against(found, reviewer=REVIEWER)
    assert run is not None
    slot = UNPROVED.get(found[0].code, SlotState.REJECTED)
    if slot is not SlotState.REJECTED:
        verdict = verdict.model_copy(update={"verdict": "suspicious"})
    tx.audits.overrule(run.id, verdict)
    tx.slots.settle(submission_id, slot)
    tx.submissions.update(submission_id, error_detail=verdict.rationale)
    score_again(tx, submission_id, sealed_loss=None, audited=False, reviewer=REVIEWER)


def _end(
    tx: Transaction, audit: Audit, before: int | None, review: Verdict, report: AuditReport
) -> Audit:
    after = value_of(tx.submissions.get(audit.submission_id).outcome)
    outcome = AuditOutcome(score_before=before, score=after, review=review, report=report)
    return tx.audits.update(audit.id, "failed" if report.findings else "passed", outcome)


def _fell_behind(claimed: RunMetrics, verified: RunMetrics) -> bool:
    is_short = verified.tokens_seen < MIN_RETRAINED_TOKENS * claimed.tokens_seen
    return is_short and verified.budget.binding_cap == "wall"


def _marked_exam(key: Key, responses: Responses) -> MarkedExam:
    marks = {}
    losses: dict[str, dict[str, float]] = defaultdict(dict)
    for entry in key.entries:
        item = mark(entry, responses.answers)
        if item.answered and isinstance(entry, TextEntry):
            losses[entry.metric][entry.id] = item.value
        elif item.answered:
            marks[entry.id] = Marked(bool(item.correct), item.logprobs or ())
    for text in key.heldout:
        if loss := usable_loss(responses.answers.get(text.id)):
            losses[rules.HELDOUT][text.id] = bits_per_byte(loss.nats, text.utf8_bytes)
    return MarkedExam(marks, losses)
