"""Compares an audit's results with the pod's claims, and writes the audit's report."""

import dataclasses
from collections import defaultdict
from pathlib import Path

from eval_packs import Key
from eval_packs.exam.battery import SECTIONS
from eval_packs.exam.key import TextEntry
from eval_packs.grading.baselines import blind_right
from eval_packs.grading.marking import mark
from eval_packs.grading.metrics import bits_per_byte, usable_loss
from harness.protocol.exam import Exam, LossAnswer, Responses
from harness.protocol.report import TrainingReport
from prism_core import audit as rules
from prism_core.audit import AuditReport, Marked, MarkedExam, Tally
from prism_core.errors import OperatorFault
from prism_resources import evidence
from prism_services.grading.measurements import findings
from prism_services.runs.results import EXAM, RESPONSES, TRAINING, Harvest

REPORT = "audit.json"
POD_RESPONSES = f"pod.{RESPONSES}"
CHECKPOINT_RESPONSES = f"checkpoint.{RESPONSES}"
UNTRAINED_RESPONSES = f"untrained.{RESPONSES}"
RETRAINED_RESPONSES, RETRAINED_TRAINING = f"retrained.{RESPONSES}", f"retrained.{TRAINING}"
MIN_RETRAINED_TOKENS = 0.98
"""Of the pod's. A machine that the wall cap stopped short of that proves nothing."""


def report_on(frozen: Path, results: Path) -> AuditReport:
    """Reports on the jobs that have ended, from the pod's evidence and the audit's results."""
    report = AuditReport(pod_manifest_sha256=evidence.check(frozen).sha256)
    if not (results / CHECKPOINT_RESPONSES).exists():
        return report
    pod = Harvest.read(frozen)
    responses = audited_responses(frozen, results)
    audited = _marked_exam(pod.key, responses)
    pod_gap = rules.gap_between(_marked_exam(pod.key, pod.responses), audited)
    found = [*findings(dataclasses.replace(pod, responses=responses)), *rules.pod_findings(pod_gap)]

    untrained, retrained_gap = {}, None
    if (path := results / UNTRAINED_RESPONSES).exists():
        untrained = tallies(Exam.read(frozen / EXAM), pod.key, Responses.read(path))
        found += rules.untrained_findings(untrained)
    if (path := results / RETRAINED_RESPONSES).exists():
        retrained_gap = rules.gap_between(audited, _marked_exam(pod.key, Responses.read(path)))
        if shortfalls := [*rules.retrained_findings(retrained_gap)]:
            _check_kept_pace(pod.training, TrainingReport.read(results / RETRAINED_TRAINING))
            found += shortfalls
    return AuditReport(
        pod_manifest_sha256=report.pod_manifest_sha256,
        pod_gap=pod_gap,
        untrained=untrained,
        retrained_gap=retrained_gap,
        findings=found,
    )


def audited_responses(frozen: Path, results: Path) -> Responses:
    """Returns the checkpoint's responses, with the pod's for what only training can give."""
    pod, ours = Harvest.read(frozen), Responses.read(results / CHECKPOINT_RESPONSES)
    answers, claims = dict(ours.answers), pod.responses.answers
    for id, answer in ours.answers.items():
        claim = claims.get(id)
        if isinstance(answer, LossAnswer) and isinstance(claim, LossAnswer):
            answers[id] = answer.model_copy(update={"unigram_nats": claim.unigram_nats})
        elif claim is not None and id == pod.key.trials.get("g6"):
            answers[id] = claim
    curve_cut = {*pod.responses.truncated_sections} & {SECTIONS.index("g6")}
    cut = {*ours.truncated_sections, *curve_cut}
    return ours.model_copy(update={"answers": answers, "truncated_sections": sorted(cut)})


def tallies(exam: Exam, key: Key, responses: Responses) -> dict[str, Tally]:
    """Counts right answers by task and by group, as small gains show only in their sum."""
    marks: dict[str, list[bool]] = defaultdict(list)
    blind: dict[str, float] = defaultdict(float)
    for entry in key.entries:
        if (right := mark(entry, responses.answers).correct) is not None:
            for name in (entry.group, f"{entry.group}/{entry.task}"):
                marks[name].append(right)
    for (group, task), expected in blind_right(exam, key).items():
        for name in (group, f"{group}/{task}"):
            blind[name] += expected
    return {
        name: Tally(items=len(some), right=sum(some), blind=blind[name] / len(some))
        for name, some in marks.items()
    }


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


def _check_kept_pace(pod: TrainingReport, ours: TrainingReport) -> None:
    seen, claimed = ours.budget.tokens_seen, pod.budget.tokens_seen
    if ours.budget.binding_cap == "wall" and seen < MIN_RETRAINED_TOKENS * claimed:
        raise OperatorFault(
            f"the wall cap ended the retraining after {seen:,} of the pod's {claimed:,} tokens, "
            "so the two do not compare: it takes a machine as fast as the pod"
        )
