"""The operator's playground."""

from fastapi import APIRouter
from pydantic import BaseModel

from api.admin import ADMIN_ONLY
from api.dependencies import BodyParam, PlatformParam
from api.json_body import read_model
from harness.protocol.exam import ChosenToken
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
    asked = read_model(playground.Prompt, body, code="invalid_request")
    return Completion.model_validate(playground.complete(platform, asked))
