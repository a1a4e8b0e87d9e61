"""Following a run, retrying it and calling it off."""

import json
from typing import Annotated

from fastapi import APIRouter, Query, Request

from api.admin import require_admin
from api.dependencies import BodyParam, PlatformParam
from api.identity import signer_of
from api.models import Job, Jobs, Logs
from prism_core.errors import Refusal
from prism_core.payer import read_payer
from prism_core.submission import Event
from prism_resources.platform import Platform
from prism_resources.store.logs import KEPT_LINES, LogLine
from prism_services.retry import Caller, cancel, retry

RECENT_JOBS = 200
POLL_HINT_MS = 2000
POD_SEQ = 1_000_000
"""A pod's lines are numbered from here, so whoever has followed the events misses none."""

router = APIRouter(prefix="/v1")


@router.post("/submissions/{submission_id}/retry", status_code=202)
def retry_submission(
    submission_id: str, request: Request, body: BodyParam, platform: PlatformParam
) -> dict[str, str]:
    """Queue a failed submission again. For its hotkey, or the operator."""
    by = _caller(submission_id, request, body, platform)
    retry(platform, submission_id, by=by, payer=read_payer(request.headers))
    return {"submission_id": submission_id, "status": "queued"}


@router.post("/submissions/{submission_id}/cancel", status_code=202)
def cancel_submission(
    submission_id: str, request: Request, body: BodyParam, platform: PlatformParam
) -> dict[str, str]:
    """Ask for the run to be ended and its pod released. For its hotkey, or the operator."""
    by = _caller(submission_id, request, body, platform)
    cancel(platform, submission_id, by=by, payer=read_payer(request.headers))
    return {"submission_id": submission_id, "status": "cancelling"}


@router.get("/submissions/{submission_id}/logs")
def get_logs(
    submission_id: str, platform: PlatformParam, since: Annotated[int, Query(ge=0, lt=1 << 31)] = 0
) -> Logs:
    """The last lines and heartbeats of its pods or, until there are any, its events."""
    with platform.store.read() as tx:
        live = not tx.submissions.get(submission_id).status.is_final
        stored = tx.logs.since(submission_id, max(since - POD_SEQ, 0))
        lines = [LogLine(each.seq + POD_SEQ, each.at_ms, each.line) for each in stored]
        if not lines and since < POD_SEQ:
            events = list(enumerate(tx.submissions.events(submission_id), 1))[since:]
            lines = [LogLine(seq, each.at_ms, _line(each)) for seq, each in events[-KEPT_LINES:]]
    return Logs(
        submission_id=submission_id,
        logs=lines,
        next_since=lines[-1].seq if lines else since,
        poll_hint_ms=POLL_HINT_MS if live else 0,
        live=live,
    )


@router.get("/jobs")
def list_jobs(platform: PlatformParam) -> Jobs:
    """Of the newest 200 submissions, those that are unfinished or have had a pod."""
    with platform.store.read() as tx:
        recent = tx.submissions.newest(limit=RECENT_JOBS)
    shown = (each for each in recent if each.pod_id or not each.status.is_final)
    return Jobs(jobs=[Job.model_validate({**vars(row), "submission_id": row.id}) for row in shown])


def _caller(submission_id: str, request: Request, body: bytes, platform: Platform) -> Caller:
    if is_admin := "authorization" in request.headers:
        require_admin(request, platform)
    signer = None if is_admin else signer_of(request, body, platform)
    with platform.store.read() as tx:
        submission = tx.submissions.find(submission_id)
    if submission is None:
        message = f"no submission has the id {submission_id!r}"
        raise Refusal("unknown_submission", message, status=404)
    if signer not in (None, submission.miner_hotkey):
        message = f"the submission is hotkey {submission.miner_hotkey}'s, but {signer} signed"
        raise Refusal("hotkey_mismatch", message, status=403)
    return "admin" if is_admin else "signer" if signer else "anyone"


def _line(event: Event) -> str:
    return f"{event.stage} {json.dumps(event.detail)}" if event.detail else str(event.stage)
