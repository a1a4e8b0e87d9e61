"""What a route is handed: the platform, a body read within its limit, a submission's id."""

from typing import Annotated

from fastapi import Depends, Path, Request
from starlette.requests import ClientDisconnect

from prism_core.errors import Refusal
from prism_resources.platform import Platform


def _platform(request: Request) -> Platform:
    platform: Platform = request.app.state.platform
    return platform


async def _body(request: Request) -> bytes:
    """`api.limits` stops the reading once there is too much."""
    try:
        return await request.body()
    except ClientDisconnect:
        raise Refusal("invalid_submission", "the upload was cut off") from None


PlatformParam = Annotated[Platform, Depends(_platform)]
BodyParam = Annotated[bytes, Depends(_body)]
SubmissionId = Annotated[str, Path(description="64 hex digits.", examples=["5e" * 32])]
