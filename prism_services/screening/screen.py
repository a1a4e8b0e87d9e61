"""Screens a patch before any pod: by the copy gate, the static rules and then the reviewer."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from prism_core.errors import OperatorFault
from prism_core.lifecycle import Status
from prism_core.record import Record
from prism_core.review import Finding, Quality, Reviewer, ReviewInput, Similarity, Verdict
from prism_core.screening.copy_gate import COPY_BPS, Match
from prism_core.screening.source import Delta
from prism_core.screening.static import check_source
from prism_core.submission import Json, Submission
from prism_resources.deployment import Deployment
from prism_resources.settings import Settings
from prism_resources.store import Store
from prism_services.runs.steps import reject, step
from prism_services.screening.review import fail_or_wait, matches_of, review_input

FINDINGS_SHOWN = 20
Answer = TypeVar("Answer", bound=Record)
Judgement = tuple[Verdict, Json]
"""With what its event says, should it be a rejection."""


def screen(deployment: Deployment, reviewer: Reviewer, submission_id: str) -> Verdict | None:
    """Returns the verdict on the source, which is stored so that a retry never asks again."""
    with step(deployment, submission_id) as (submission, _):
        with deployment.store.write() as tx:
            verdict = tx.runs.verdict(submission_id, None)
            if verdict is not None or submission.status.is_final:
                return verdict
            if submission.status is Status.QUEUED:
                tx.submissions.move(submission_id, Status.SIMILARITY)
            bundle = tx.submissions.bundle(submission_id)
        delta = deployment.pin.check(bundle)
        matches = matches_of(deployment, submission, delta)
        judgement = _copy_gate(matches) or _static_rules(deployment.settings, delta)
        judgement = judgement or _reviewed(deployment, reviewer, submission, matches, delta)
        if judgement is None:
            return None
        verdict, detail = judgement
        with deployment.store.write() as tx:
            tx.runs.save_verdict(submission_id, None, verdict)
            if verdict.is_clean:
                tx.submissions.move(submission_id, Status.PROVISIONING)
            else:
                detail = {**verdict.model_dump(mode="json"), **detail}
                reject(tx, submission, detail, verdict.rationale)
        return verdict


def _copy_gate(matches: Sequence[Match]) -> Judgement | None:
    if not matches or (best := matches[0]).similarity_bps < COPY_BPS:
        return None
    verdict = Verdict(
        verdict="cheat",
        cheat_codes=("ast_architecture_copy",),
        rationale=f"The code that it adds is a copy of the earlier submission {best.submission_id}"
        f" ({best.similarity_bps} of 10000; {COPY_BPS} rejects).",
        reviewer="copy gate",
        nearest_id=f"subm:{best.submission_id}",
        similarity_bps=best.similarity_bps,
    )
    return verdict, {"gate": "copy_created_at", "byte_identical": best.byte_identical}


def _static_rules(settings: Settings, delta: Delta) -> Judgement | None:
    found = check_source(delta)[:FINDINGS_SHOWN] if settings.source_screens else []
    if not found:
        return None
    verdict = Verdict.against([Finding(f.code, str(f)) for f in found], reviewer="static rules")
    findings = [each.model_dump(mode="json") for each in found]
    detail = {"gate": "static_source", "cheat_kind": found[0].cheat_kind, "findings": findings}
    return verdict, detail


def _reviewed(
    deployment: Deployment,
    reviewer: Reviewer,
    submission: Submission,
    matches: Sequence[Match],
    delta: Delta,
) -> Judgement | None:
    """Asks the reviewer. Returns None if it gave no verdict, which is our fault."""
    if submission.status is not Status.LLM_REVIEW:
        with deployment.store.write() as tx:
            tx.submissions.move(submission.id, Status.LLM_REVIEW)
    case = review_input(deployment, submission, matches, delta)
    try:
        similarity = _once(deployment.store, case, "similarity", Similarity, reviewer.similarity)
        if similarity is not None and similarity.is_copy:
            return _judged_similar(similarity, reviewer.name)
        _once(deployment.store, case, "quality", Quality, reviewer.quality)
        return reviewer.review(case), {"gate": "agentic_pre_pod"}
    except OperatorFault as fault:
        fail_or_wait(deployment, submission, fault)
        return None


def _judged_similar(similarity: Similarity, reviewer: str) -> Judgement:
    sentences = [f"The similarity review says {similarity.kind}.", *similarity.evidence]
    verdict = Verdict(
        verdict="cheat" if similarity.kind == "copied" else "suspicious",
        cheat_codes=("near_identical_harness_copy",),
        rationale=" ".join(sentences),
        reviewer=reviewer,
    )
    return verdict, {"gate": "llm_similarity", "similarity": similarity.model_dump(mode="json")}


def _once(
    store: Store,
    case: ReviewInput,
    name: str,
    kind: type[Answer],
    ask: Callable[[ReviewInput], Answer | None],
) -> Answer | None:
    with store.read() as tx:
        stored = tx.reviews.answer(case.submission_id, name)
    if stored is not None:
        return kind.model_validate(stored)
    if (answer := ask(case)) is not None:
        with store.write() as tx:
            tx.reviews.save(case.submission_id, name, answer.model_dump(mode="json"))
    return answer
