"""Reading submissions."""

import hashlib
import json
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BeforeValidator

from api.dependencies import PlatformParam
from api.models import Detail, DetailWithEvents, Events, Row, Rows, RunBody, RunReceipt
from prism_core.hotkeys import parse_hotkey
from prism_core.lifecycle import Status
from prism_core.submission import Json, Run
from prism_resources.store import Transaction
from prism_services.queue import place_of

MAX_ROWS = 500

router = APIRouter(prefix="/v1/submissions")


@router.get("")
def list_submissions(
    platform: PlatformParam,
    status: Annotated[Status | None, BeforeValidator(lambda text: text or None)] = None,
    miner: str | None = None,
    limit: Annotated[int, Query(ge=1, description=f"More than {MAX_ROWS} gets {MAX_ROWS}.")] = 50,
    offset: Annotated[int, Query(ge=0, lt=1 << 31)] = 0,
) -> Rows:
    """Newest first."""
    with platform.store.read() as tx:
        found = tx.submissions.newest(
            statuses=None if status is None else [status],
            miner_hotkey=parse_hotkey(miner) if miner else None,
            limit=min(limit, MAX_ROWS),
            offset=offset,
        )
    return Rows(submissions=[Row.of(submission) for submission in found])


@router.get("/{submission_id}")
def get_submission(submission_id: str, platform: PlatformParam) -> DetailWithEvents:
    """The row, with its metrics, verdicts and timeline."""
    with platform.store.read() as tx:
        submission, run = tx.submissions.get(submission_id), tx.runs.latest(submission_id)
        metrics = tx.runs.metrics(run.id) if run else None
        similarity = tx.reviews.answer(submission_id, "similarity")
        detail = Detail.of(
            submission,
            queue_position=place_of(tx, submission),
            pod_provider=run and run.backend,
            runs=[RunBody.of(each) for each in tx.runs.of(submission_id)],
            receipt=_receipt(run, metrics) if run and metrics else None,
            metrics=metrics,
            screening=tx.runs.verdict(submission_id, None),
            similarity=similarity and {**similarity, "kind": similarity["kind"].capitalize()},
            review=tx.reviews.answer(submission_id, "quality"),
            agentic=run and tx.runs.verdict(submission_id, run.id),
            eval=_eval_block(tx, submission_id, metrics),
        )
        return DetailWithEvents(submission=detail, events=tx.submissions.events(submission_id))


@router.get("/{submission_id}/events")
def get_events(submission_id: str, platform: PlatformParam) -> Events:
    """Oldest first. An unknown id has none."""
    with platform.store.read() as tx:
        known = tx.submissions.find(submission_id)
        return Events(events=tx.submissions.events(submission_id) if known else [])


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
