"""The route by which miners report their own metrics, which are known as zone B."""

from fastapi import APIRouter, Request

from api.auth import signer_of
from api.dependencies import BodyParam, PlatformParam
from prism_core.zone_b import Envelope
from prism_services.intake.zone_b import ReportReceipt, take_report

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

router = APIRouter()


@router.post("/v1/submissions/{submission_id}/zone-b", openapi_extra={"requestBody": BODY})
def report(
    submission_id: str, request: Request, body: BodyParam, platform: PlatformParam
) -> ReportReceipt:
    """Add your own metrics to your submission, in up to 32 reports of 1 MiB. None is scored."""
    return take_report(
        platform.store, submission_id, body, signer=signer_of(request, body, platform)
    )
