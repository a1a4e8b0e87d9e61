"""The operator's playground."""

from fastapi import APIRouter, Depends
from pydantic import ValidationError

from api.admin import require_admin
from api.dependencies import BodyParam, PlatformParam
from prism_core.errors import Refusal
from prism_core.submission import Json
from prism_services import playground

router = APIRouter(prefix="/v1/admin", tags=["admin"], dependencies=[Depends(require_admin)])
SCHEMA = {"application/json": {"schema": playground.Prompt.model_json_schema()}}


@router.post("/playground/complete", openapi_extra={"requestBody": {"content": SCHEMA}})
def complete(platform: PlatformParam, body: BodyParam) -> Json:
    """Continue a prompt with a parked checkpoint, in a jail on the audit compute."""
    try:  # read here, so that no body is taken in before the caller is known
        asked = playground.Prompt.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        problems = (f"{(each['loc'] or ['body'])[-1]}: {each['msg']}" for each in error.errors())
        raise Refusal("invalid_request", "; ".join(problems)) from None
    return playground.complete(platform, asked)
