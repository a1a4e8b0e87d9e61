"""Reading submissions."""

import hashlib
import json
from typing import Annotated

from fastapi import APIRouter
from pydantic import BeforeValidator

from api.dependencies import PlatformParam, SubmissionId
from api.models import Detail, DetailWithEvents, Events, Row, Rows, RunBody, RunReceipt
from api.paging import MAX_ROWS, Limit, Offset, Page
from prism_core.hotkeys import parse_hotkey
from prism_core.lifecycle import Status
from prism_core.submission import Json, Run
from prism_resources.store import Transaction
from prism_services.queue import place_of
from prism_services.visibility import public_metrics

router = APIRouter(prefix="/v1/submissions")


@router.get("")
def list_submissions(
    platform: PlatformParam,
    status: Annotated[Status | None, BeforeValidator(lambda text: text or None)] = None,
    miner: str | None = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Rows:
    """Newest first."""
    page = Page.of(limit, offset)
    with platform.store.read() as tx:
        found = tx.submissions.newest(
            statuses=None if status is None else [status],
            miner_hotkey=parse_hotkey(miner) if miner else None,
            limit=page.to_fetch,
            offset=offset,
        )
    shown, next_offset = page.cut(found)
    return Rows(submissions=[Row.of(each) for each in shown], next_offset=next_offset)


@router.get("/{submission_id}")
def get_submission(submission_id: SubmissionId, platform: PlatformParam) -> DetailWithEvents:
    """The row, with its metrics, verdicts and timeline."""
    with platform.store.read() as tx:
        submission, run = tx.submissions.get(submission_id), tx.runs.latest(submission_id)
        metrics = tx.runs.metrics(run.id) if run else None
        shown, withheld = public_metrics(tx, run) if run else (None, None)
        similarity = tx.reviews.answer(submission_id, "similarity")
        detail = Detail.of(
            submission,
            queue_position=place_of(tx, submission),
            pod_provider=run and run.backend,
            runs=[RunBody.of(each) for each in tx.runs.of(submission_id)],
            receipt=_receipt(run, metrics) if run and metrics else None,
            architecture_sha256=submission.arch_id and tx.architectures.digest(submission.arch_id),
            training_sha256=hashlib.sha256(tx.submissions.bundle(submission_id).patch).hexdigest(),
            metrics=shown,
            metrics_withheld=withheld,
            screening=tx.runs.verdict(submission_id, None),
            similarity=similarity and {**similarity, "kind": similarity["kind"].capitalize()},
            review=tx.reviews.answer(submission_id, "quality"),
            agentic=run and tx.runs.verdict(submission_id, run.id),
            eval=_eval_block(tx, submission_id, metrics),
        )
        return DetailWithEvents(submission=detail, events=tx.submissions.events(submission_id))


@router.get("/{submission_id}/events")
def get_events(
    submission_id: SubmissionId,
    platform: PlatformParam,
    limit: Limit = MAX_ROWS,
    offset: Offset = 0,
) -> Events:
    """Oldest first. An unknown id has none."""
    with platform.store.read() as tx:
        known = tx.submissions.find(submission_id)
        events = tx.submissions.events(submission_id) if known else []
    shown, next_offset = Page.of(limit, offset).within(events)
    return Events(events=shown, next_offset=next_offset)


def _receipt(run: Run, metrics: Json) -> RunReceipt:
    canonical = json.dumps(metrics, sort_keys=True, separators=(",", ":"))
    return RunReceipt(
        provider=run.backend,
        pod_id=run.pod_id,
        image_digest=run.rental.image if run.rental else None,
        submission_hash=run.submission_id,
        metrics_hash=hashlib.sha256(canonical.encode()).hexdigest(),
        termination_verified=run.is_confirmed_gone,
    )


def _eval_block(tx: Transaction, submission_id: str, metrics: Json | None) -> Json | None:
    composite = tx.scores.composite(submission_id)
    if composite is None or metrics is None:
        return None
    mode = tx.scores.scales(submission_id)[submission_id].mode
    return {**composite, "scoring_mode": mode, "eval_tier": metrics["eval_tier"]}
