"""Routes that take what miners send: patches, prechecks and their own metrics (Zone B)."""

from fastapi import APIRouter, Request, Response

from api.auth import signer_of
from api.dependencies import BodyParam, PlatformParam
from api.routes.models import Receipt
from api.routes.request_docs import PRECHECK, SUBMIT
from prism_core.errors import Refusal
from prism_core.hotkeys import parse_hotkey
from prism_core.intake import read_json, read_zip
from prism_core.intake.json_body import JsonSubmission
from prism_core.payer import read_payer
from prism_core.zone_b import Envelope
from prism_services.intake.accept import accept
from prism_services.intake.precheck import Precheck, precheck
from prism_services.intake.zone_b import ReportReceipt, take_report
from prism_services.reporting.advice import advice

ZIP_TYPES = ("application/zip", "application/x-zip-compressed")
NOTE = "While no pod is free a submission stays queued, and `waiting_for` says why."

router = APIRouter()


@router.post(
    "/v1/submissions",
    status_code=202,
    responses={200: {"model": Receipt, "description": "Sent before, so nothing changes."}},
    openapi_extra=SUBMIT,
)
def submit(
    request: Request, response: Response, body: BodyParam, platform: PlatformParam
) -> Receipt:
    """Submit a patch as JSON or as an `application/zip`. The same patch always gets the same id."""
    signer = signer_of(request, body, platform)
    try:
        upload = _read_upload(request, body, signer)
    except Refusal as refusal:
        # Bad payer headers are reported ahead of any fault in the body, except an image override.
        if refusal.code != "miner_image_override":
            read_payer(request.headers)
        raise
    accepted = accept(
        platform,
        platform.chain,
        upload.bundle,
        payer=read_payer(request.headers),
        hotkey=_hotkey(upload, signer),
        label=upload.label,
        archive=upload.archive,
        by="anyone" if signer is None else "signer",
    )
    if accepted.status == "already-queued":
        response.status_code = 200
    with platform.store.read() as tx:
        row = tx.submissions.get(accepted.submission_id)
        note = advice(tx, row) or NOTE
    return Receipt(
        submission_id=row.id, status=accepted.status, submission_status=row.status, note=note
    )


@router.post("/v1/submissions/precheck", openapi_extra=PRECHECK)
def precheck_submission(request: Request, body: BodyParam, platform: PlatformParam) -> Precheck:
    """Run the layout checks, the copy gate and the static rules on a patch, without submitting it.

    The body is the same as a submission's. Each coldkey has three prechecks a day.
    """
    signer = signer_of(request, body, platform)
    upload = _read_upload(request, body, signer)
    return precheck(platform, platform.chain, upload.bundle, hotkey=_hotkey(upload, signer))


def _read_upload(request: Request, body: bytes, signer: str | None) -> JsonSubmission:
    if not any(kind in request.headers.get("content-type", "").lower() for kind in ZIP_TYPES):
        return read_json(body)
    if (named := request.headers.get("x-miner-hotkey", signer)) is None:
        raise Refusal("invalid_submission", "a raw ZIP needs the header X-Miner-Hotkey")
    return JsonSubmission(bundle=read_zip(body), miner_hotkey=named, label=None, archive=body)


def _hotkey(upload: JsonSubmission, signer: str | None) -> str:
    hotkey = parse_hotkey(upload.miner_hotkey)
    if signer not in (None, hotkey):
        message = f"the request names hotkey {hotkey}, but {signer} signed it"
        raise Refusal("hotkey_mismatch", message, status=403)
    return hotkey


EXAMPLE = {
    "schema_version": "1",
    "metrics": {
        "miner.router.entropy": {"kind": "scalar", "value": 1.9, "unit": "nat"},
        "miner.train.loss": {"kind": "series", "step": [0, 100], "value": [7.6, 4.1]},
        "miner.router.load": {"kind": "histogram", "boundaries": [0.5], "counts": [3, 5]},
    },
}
_ENVELOPE = Envelope.model_json_schema()
# A reference inside a request body's schema would not resolve, so the kinds are written out.
_METRICS = {"type": "object", "additionalProperties": {"oneOf": [*_ENVELOPE.pop("$defs").values()]}}
SCHEMA = {**_ENVELOPE, "properties": {**_ENVELOPE["properties"], "metrics": _METRICS}}
BODY = {"required": True, "content": {"application/json": {"schema": SCHEMA, "example": EXAMPLE}}}


@router.post("/v1/submissions/{submission_id}/zone-b", openapi_extra={"requestBody": BODY})
def report(
    submission_id: str, request: Request, body: BodyParam, platform: PlatformParam
) -> ReportReceipt:
    """Add your own metrics to your submission, in up to 32 reports of 1 MiB. None is scored."""
    return take_report(
        platform.store, submission_id, body, signer=signer_of(request, body, platform)
    )
