"""Plans that tell a submission's architecture from its kernels."""

import base64

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field, ValidationError

from api.dependencies import BodyParam, PlatformParam
from api.identity import check_may_read_patch, check_owner, signer_of
from prism_core.errors import Refusal
from prism_core.request_auth import is_signed
from prism_resources.platform import Platform
from prism_services.attribution import DEFAULT_REFERENCE, REFERENCES, Plan, plan_attribution
from prism_services.visibility import patch_is_public
from prism_services.zone_b import known_submission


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
    """Two ZIPs, each one side's architecture with the other's kernels. Nothing is queued."""
    _check_may_see(submission_id, request, body, platform)
    try:
        asked = Asked.model_validate_json(body.removeprefix(b"\xef\xbb\xbf").strip() or b"{}")
    except ValidationError as error:
        problems = (f"{(each['loc'] or ['body'])[-1]}: {each['msg']}" for each in error.errors())
        raise Refusal("invalid_json", "; ".join(problems)) from None
    return plan_attribution(
        platform,
        submission_id,
        reference=DEFAULT_REFERENCE if asked.reference is None else asked.reference,
        submission_zip=_decode(asked.submission_zip_base64, "submission_zip_base64"),
        reference_zip=_decode(asked.reference_zip_base64, "reference_zip_base64"),
    )


def _check_may_see(submission_id: str, request: Request, body: bytes, platform: Platform) -> None:
    with platform.store.read() as tx:
        submission = known_submission(tx, submission_id)
    if patch_is_public(submission):
        return
    if is_signed(request.headers) and "authorization" not in request.headers:
        check_owner(submission, signer_of(request, body, platform))  # this signature covers a body
    else:
        check_may_read_patch(request, platform, submission)


def _decode(text: str | None, field: str) -> bytes | None:
    try:
        return None if text is None else base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise Refusal("zip_base64", f"`{field}` is not standard base64") from None
