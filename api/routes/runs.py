"""Routes that retry a submission, cancel it and follow its run."""

import json
from typing import Annotated

from fastapi import APIRouter, Request

from api.auth import check_owner, require_admin, signer_of
from api.dependencies import BodyParam, Offset, Page, PlatformParam, SubmissionId, paging
from api.routes.models import Asked, Job, Jobs, Logs
from api.routes.request_docs import SIGNED_WITH_PAYER
from prism_core.payer import read_payer
from prism_core.submission import Event
from prism_resources.platform import Platform
from prism_resources.store.runs import KEPT_LINES, LogLine
from prism_services.intake.slots import Caller, cancel, retry
from prism_services.intake.zone_b import known_submission

RECENT_JOBS = 200
POLL_HINT_MS = 2000
POD_SEQ = 1_000_000
"""A pod's lines are numbered from here, so a client that has followed the events misses no line."""

router = APIRouter(prefix="/v1")


@router.post("/submissions/{submission_id}/retry", status_code=202, openapi_extra=SIGNED_WITH_PAYER)
def retry_submission(
    submission_id: SubmissionId, request: Request, body: BodyParam, platform: PlatformParam
) -> Asked:
    """Queue a failed submission again. Sign with its hotkey, or send an admin token."""
    by = _caller(submission_id, request, body, platform)
    retry(platform, submission_id, by=by, payer=read_payer(request.headers))
    return Asked(submission_id=submission_id, status="queued")


@router.post(
    "/submissions/{submission_id}/cancel", status_code=202, openapi_extra=SIGNED_WITH_PAYER
)
def cancel_submission(
    submission_id: SubmissionId, request: Request, body: BodyParam, platform: PlatformParam
) -> Asked:
    """Ask to end a run and release its pod. Sign with its hotkey, or send an admin token."""
    by = _caller(submission_id, request, body, platform)
    cancel(platform, submission_id, by=by, payer=read_payer(request.headers))
    return Asked(submission_id=submission_id, status="cancelling")


@router.get("/submissions/{submission_id}/logs")
def get_logs(submission_id: SubmissionId, platform: PlatformParam, since: Offset = 0) -> Logs:
    """Get the last log lines and heartbeats of a submission's pods, or its events until then."""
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
def list_jobs(platform: PlatformParam, page: Annotated[Page, paging(RECENT_JOBS)]) -> Jobs:
    """List the submissions that are unfinished or have had a pod, from a page of the newest."""
    with platform.store.read() as tx:
        recent, next_offset = page.fetch(tx.submissions.newest)
    shown = (each for each in recent if each.pod_id or not each.status.is_final)
    jobs = [Job.model_validate({**vars(row), "submission_id": row.id}) for row in shown]
    return Jobs(jobs=jobs, next_offset=next_offset)


def _caller(submission_id: str, request: Request, body: bytes, platform: Platform) -> Caller:
    if is_admin := "authorization" in request.headers:
        require_admin(request, platform)
    signer = None if is_admin else signer_of(request, body, platform)
    with platform.store.read() as tx:
        submission = known_submission(tx, submission_id)
    check_owner(submission, signer)
    return "admin" if is_admin else "signer" if signer else "anyone"


def _line(event: Event) -> str:
    return f"{event.stage} {json.dumps(event.detail)}" if event.detail else str(event.stage)
