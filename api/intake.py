"""Where a patch comes in."""

from fastapi import APIRouter, Request, Response

from api.dependencies import BodyParam, PlatformParam
from api.identity import signer_of
from api.models import Receipt
from prism_core.errors import Refusal
from prism_core.hotkeys import parse_hotkey
from prism_core.intake import read_json, read_zip
from prism_services.accept import accept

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
        named, label = request.headers.get("x-miner-hotkey", signer), None
        if named is None:
            raise Refusal("invalid_submission", "a raw ZIP needs the header X-Miner-Hotkey")
        bundle = read_zip(body)
    else:
        upload = read_json(body)
        bundle, named, label = upload.bundle, upload.miner_hotkey, upload.label
    hotkey = parse_hotkey(named)
    if signer not in (None, hotkey):
        message = f"the request names hotkey {hotkey}, but {signer} signed it"
        raise Refusal("hotkey_mismatch", message, status=403)

    accepted = accept(platform, bundle, hotkey=hotkey, label=label)
    if accepted.status == "already-queued":
        response.status_code = 200
    return Receipt(submission_id=accepted.submission_id, status=accepted.status, note=NOTE)
