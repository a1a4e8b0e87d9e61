"""The route that plans runs to separate a submission's architecture from its kernels."""

import base64

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from api.auth import check_may_read_patch
from api.dependencies import BodyParam, PlatformParam, read_model
from prism_core.errors import Refusal
from prism_services.intake.zone_b import known_submission
from prism_services.operations.attribution import (
    DEFAULT_REFERENCE,
    REFERENCES,
    Plan,
    plan_attribution,
)
from prism_services.reporting.visibility import patch_is_public


class Asked(BaseModel):
    reference: str | None = Field(default=None, description=" or ".join(REFERENCES))
    submission_zip_base64: str | None = Field(
        default=None, description="If given, it must be the patch that was submitted."
    )
    reference_zip_base64: str | None = Field(
        default=None, description="A submission's ZIP, to stand in for the named reference."
    )


CONTENT = {"schema": Asked.model_json_schema(), "example": {"reference": DEFAULT_REFERENCE}}

router = APIRouter()


@router.post(
    "/v1/submissions/{submission_id}/attribution",
    openapi_extra={"requestBody": {"content": {"application/json": CONTENT}}},
)
def attribution(
    submission_id: str, request: Request, body: BodyParam, platform: PlatformParam
) -> Plan:
    """Get two ZIPs that swap kernels between a submission and a reference. Nothing is queued."""
    with platform.store.read() as tx:
        submission = known_submission(tx, submission_id)
    if not patch_is_public(submission):
        check_may_read_patch(request, platform, submission, body=body)
    asked = read_model(Asked, body, code="invalid_json", if_blank=b"{}")
    return plan_attribution(
        platform,
        submission_id,
        reference=DEFAULT_REFERENCE if asked.reference is None else asked.reference,
        submission_zip=_decode(asked.submission_zip_base64, "submission_zip_base64"),
        reference_zip=_decode(asked.reference_zip_base64, "reference_zip_base64"),
    )


def _decode(text: str | None, field: str) -> bytes | None:
    try:
        return None if text is None else base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise Refusal("zip_base64", f"`{field}` is not standard base64") from None
