"""Routes that let anyone replay a payout. `api.middleware.downloads` limits them."""

from collections.abc import Iterator
from typing import IO, Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from pydantic import BaseModel

from api.dependencies import PlatformParam, SubmissionId
from harness.protocol.report import StoredFile
from prism_core.epoch_record import SignedRecord
from prism_core.errors import Refusal
from prism_core.evidence import PublicAudit
from prism_core.signed import canonical
from prism_services.evidence import public

ZIP, BYTES = "application/zip", "application/octet-stream"
PIECE_BYTES = 64 << 10
RunParam = Annotated[int | None, Query(ge=1, lt=2**31, description="One of its runs' ids.")]

router = APIRouter()


def _answers(media_type: str) -> dict[str, Any]:
    """Documents a route whose answer is a file, and whose errors are JSON as everywhere."""
    content = {media_type: {"schema": {"type": "string", "format": "binary"}}}
    return {"response_class": Response, "responses": {200: {"content": content}}}


@router.get("/v1/epochs/{epoch}/record", response_model=SignedRecord)
def epoch_record(
    epoch: Annotated[int, Path(ge=0, lt=2**63)],
    platform: PlatformParam,
    revision: Annotated[int | None, Query(ge=1, lt=2**31)] = None,
) -> Response:
    """Get a sealed epoch's signed record: its terms, its field and its leaves."""
    document = public.signed_record(platform.store, epoch, revision)
    return _streamed_json(canonical(document))


@router.get("/v1/submissions/{submission_id}/zip", **_answers(ZIP))
def submission_zip(submission_id: SubmissionId, platform: PlatformParam) -> Response:
    """Get the ZIP. The header `X-Prism-Zip` is `as-sent`, or `repacked` if that was not kept."""
    data, is_as_sent = public.public_zip(platform.store, submission_id)
    headers = _saved_as(f"{submission_id}.zip", len(data))
    headers["X-Prism-Zip"] = "as-sent" if is_as_sent else "repacked"
    return StreamingResponse(_pieces(data), media_type=ZIP, headers=headers)


@router.get("/v1/submissions/{submission_id}/export", **_answers(ZIP))
def run_export(
    submission_id: SubmissionId, platform: PlatformParam, run: RunParam = None
) -> Response:
    """Get a run's signed export as a ZIP, with every answer. By default the run is the latest."""
    file = public.signed_export(platform, submission_id, run)
    headers = _saved_as(f"{submission_id}-export.zip", file.tell())
    return StreamingResponse(_read_and_close(file), media_type=ZIP, headers=headers)


class Audits(BaseModel):
    audits: list[PublicAudit]


@router.get("/v1/submissions/{submission_id}/audit")
def audit_reports(submission_id: SubmissionId, platform: PlatformParam) -> Audits:
    """Get the report of each audit that reached a verdict, oldest first."""
    return Audits(audits=public.public_audits(platform, submission_id))


class Checkpoint(BaseModel):
    run_id: int
    files: list[StoredFile]


@router.get("/v1/submissions/{submission_id}/checkpoint")
def checkpoint_files(
    submission_id: SubmissionId, platform: PlatformParam, run: RunParam = None
) -> Checkpoint:
    """List the files of a paid entry's checkpoint, with their sizes and hashes."""
    found = public.paid_checkpoint(platform, submission_id, run)
    return Checkpoint(run_id=found.run_id, files=found.files)


@router.get("/v1/submissions/{submission_id}/checkpoint/{name}", **_answers(BYTES))
def checkpoint_file(
    submission_id: SubmissionId, name: str, platform: PlatformParam, run: RunParam = None
) -> Response:
    """Get one file of a paid entry's checkpoint. A `Range` header resumes a download."""
    found = public.paid_checkpoint(platform, submission_id, run)
    if name not in (each.name for each in found.files):
        raise Refusal("not_found", "the checkpoint has no file of that name", status=404)
    return FileResponse(found.folder / name, media_type=BYTES, filename=name)


def _saved_as(name: str, size: int) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"', "Content-Length": str(size)}


def _streamed_json(data: bytes) -> Response:
    headers = {"Content-Length": str(len(data))}
    return StreamingResponse(_pieces(data), media_type=JSONResponse.media_type, headers=headers)


def _pieces(data: bytes) -> Iterator[bytes]:
    """Yields an answer in pieces, so that a client that has stopped reading is noticed."""
    return (data[at : at + PIECE_BYTES] for at in range(0, len(data), PIECE_BYTES))


def _read_and_close(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while piece := file.read(PIECE_BYTES):
            yield piece
