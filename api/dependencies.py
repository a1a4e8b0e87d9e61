"""What a route is handed: the platform, and a body read within its limit."""

from typing import Annotated

from fastapi import Depends, Request
from starlette.requests import ClientDisconnect

from prism_core.errors import Refusal
from prism_core.intake import MAX_BODY_BYTES
from prism_resources.platform import Platform


def _platform(request: Request) -> Platform:
    platform: Platform = request.app.state.platform
    return platform


async def _body(request: Request) -> bytes:
    too_large = Refusal(
        "payload_too_large", f"a request may hold {MAX_BODY_BYTES:,} bytes at most", status=413
    )
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise Refusal("invalid_submission", "the upload was cut off") from None
    return bytes(body)


PlatformParam = Annotated[Platform, Depends(_platform)]
BodyParam = Annotated[bytes, Depends(_body)]
