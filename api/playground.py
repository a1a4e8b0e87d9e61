"""The operator's playground."""

from fastapi import APIRouter
from pydantic import BaseModel, ValidationError

from api.admin import ADMIN_ONLY
from api.dependencies import BodyParam, PlatformParam
from harness.protocol.exam import ChosenToken
from prism_core.errors import Refusal
from prism_services import playground

router = APIRouter(prefix="/v1/admin", dependencies=ADMIN_ONLY)
PROMPT = {"schema": playground.Prompt.model_json_schema(), "example": {"prompt": "The sea is"}}
BODY = {"required": True, "content": {"application/json": PROMPT}}


class Answerer(BaseModel):
    kind: str
    submission_id: str
    arch_id: str | None
    bpb: float | None
    repo_path: str


class Diagnostics(BaseModel):
    prompt_tokens: int
    finish_reason: str
    backend: str
    checkpoint_sha256: str
    wall_s: float


class Completion(BaseModel):
    model: Answerer
    text: str
    tokens: list[int]
    logprobs: list[ChosenToken]
    diagnostics: Diagnostics


@router.post("/playground/complete", openapi_extra={"requestBody": BODY})
def complete(platform: PlatformParam, body: BodyParam) -> Completion:
    """Continue a prompt with a parked checkpoint, in a jail on the audit compute."""
    try:  # read here, so that no body is taken in before the caller is known
        asked = playground.Prompt.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        problems = (f"{(each['loc'] or ['body'])[-1]}: {each['msg']}" for each in error.errors())
        raise Refusal("invalid_request", "; ".join(problems)) from None
    return Completion.model_validate(playground.complete(platform, asked))
