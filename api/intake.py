"""Where a patch comes in."""

from fastapi import APIRouter, Request, Response

from api.dependencies import BodyParam, PlatformParam
from api.identity import signer_of
from api.models import Receipt
from prism_core.errors import Refusal
from prism_core.hotkeys import parse_hotkey
from prism_core.intake import read_json, read_zip
from prism_core.intake.json_body import JsonSubmission
from prism_core.payer import read_payer
from prism_services.accept import accept
from prism_services.retry import Caller

ZIP_TYPES = ("application/zip", "application/x-zip-compressed")
NOTE = "While no pod is free a submission stays queued, and `waiting_for` says why."

router = APIRouter()


@router.post("/v1/submissions", status_code=202)
def submit(
    request: Request, response: Response, body: BodyParam, platform: PlatformParam
) -> Receipt:
    """Submit a ZIP (`Content-Type: application/zip`) or JSON. The same patch gets the same id."""
    signer = signer_of(request, body, platform)
    if any(kind in request.headers.get("content-type", "").lower() for kind in ZIP_TYPES):
        payer = read_payer(request.headers)
        named, label = request.headers.get("x-miner-hotkey", signer), None
        if named is None:
            raise Refusal("invalid_submission", "a raw ZIP needs the header X-Miner-Hotkey")
        bundle = read_zip(body)
    else:
        upload = _read_json(request, body)
        payer = read_payer(request.headers)
        bundle, named, label = upload.bundle, upload.miner_hotkey, upload.label
    hotkey = parse_hotkey(named)
    if signer not in (None, hotkey):
        message = f"the request names hotkey {hotkey}, but {signer} signed it"
        raise Refusal("hotkey_mismatch", message, status=403)

    by: Caller = "anyone" if signer is None else "signer"
    accepted = accept(platform, bundle, hotkey=hotkey, label=label, payer=payer, by=by)
    if accepted.status == "already-queued":
        response.status_code = 200
    return Receipt(submission_id=accepted.submission_id, status=accepted.status, note=NOTE)


def _read_json(request: Request, body: bytes) -> JsonSubmission:
    """Bad payer headers are reported before any fault of the body but an image override."""
    try:
        return read_json(body)
    except Refusal as refusal:
        if refusal.code != "miner_image_override":
            read_payer(request.headers)
        raise
