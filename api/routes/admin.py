"""The operator's routes, for slots, parked checkpoints and the playground."""

import re
from collections.abc import Iterator

import anyio.from_thread
from fastapi import APIRouter, Request
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from api.auth import ADMIN_ONLY
from api.dependencies import BodyParam, PlatformParam, read_model
from api.routes.request_docs import CHECKPOINT
from harness.protocol.exam import ChosenToken
from prism_core.errors import Refusal
from prism_core.hotkeys import parse_hotkey
from prism_resources.checkpoints import CheckpointReceipt
from prism_services.audit import playground
from prism_services.runs.checkpoints import parked_receipt, receive_upload

SHA256 = re.compile("[0-9a-f]{64}")
PROMPT = {"schema": playground.Prompt.model_json_schema(), "example": {"prompt": "The sea is"}}
BODY = {"required": True, "content": {"application/json": PROMPT}}

router = APIRouter(prefix="/v1/admin", dependencies=ADMIN_ONLY)


class Reset(BaseModel):
    ok: bool
    hotkey: str


@router.post("/gating/{hotkey}/reset")
def reset_gating(hotkey: str, platform: PlatformParam) -> Reset:
    """Open a hotkey's slot, whatever its state. Its submissions stay as they are."""
    hotkey = parse_hotkey(hotkey)
    with platform.store.write() as tx:
        tx.slots.reopen(hotkey)
    return Reset(ok=True, hotkey=hotkey)


@router.get("/artifacts/{submission_id}")
def get_receipt(submission_id: str, platform: PlatformParam) -> CheckpointReceipt:
    """Hash every file of a parked checkpoint again, and get its receipt."""
    return parked_receipt(platform, _check_id(submission_id))


@router.post("/artifacts/{submission_id}/receive", openapi_extra=CHECKPOINT)
def receive(submission_id: str, request: Request, platform: PlatformParam) -> CheckpointReceipt:
    """Restore a checkpoint from an uncompressed tar of its folder, hashed in `X-Prism-Sha256`.

    It must be the checkpoint that the submission's last exam was drawn for. The tar may hold only
    `checkpoint.index.json`, `tokenizer.json` and `checkpoint.shardNN.safetensors`, as regular
    files. Every file must match the index, and the tensors must add up to its `n_params`.

        tar -C backup/run-7 -cf checkpoint.tar .
        HASH=$(sha256sum checkpoint.tar | cut -c1-64)
        curl -X POST -T checkpoint.tar -H "Authorization: Bearer $TOKEN" \\
          -H "X-Prism-Sha256: $HASH" "$API/v1/admin/artifacts/$ID/receive"
    """
    _check_id(submission_id)
    sha256 = request.headers.get("x-prism-sha256", "").lower()
    if not SHA256.fullmatch(sha256):
        raise Refusal("missing_sha256", "X-Prism-Sha256 must be the body's hash, as 64 hex digits")
    count = request.headers.get("x-prism-n-params")
    if count is not None and not re.fullmatch("[1-9][0-9]{0,17}", count):
        raise Refusal("invalid_n_params", "X-Prism-N-Params must be a whole number above 0")
    n_params = None if count is None else int(count)
    return receive_upload(
        platform, submission_id, _stream_body(request), sha256=sha256, n_params=n_params
    )


def _check_id(submission_id: str) -> str:
    if not SHA256.fullmatch(submission_id):
        raise Refusal("invalid_submission_id", "a submission's id is 64 lower-case hex digits")
    return submission_id


def _stream_body(request: Request) -> Iterator[bytes]:
    """Yields the body to a route that runs in a thread, reading each chunk only on demand."""
    stream = request.stream()

    async def read() -> bytes | None:
        return await anext(stream, None)

    try:
        while (chunk := anyio.from_thread.run(read)) is not None:
            yield chunk
    except ClientDisconnect:
        raise Refusal("integrity", "the upload was cut off") from None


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
    return Completion.model_validate(playground.complete(platform, platform.audit_compute, asked))
