"""What a route is handed: the platform, a body read within its limit, a submission's id.

JSON that a route reads by hand, as it must know who calls before it looks at a body.

Every list is paged alike: `limit` and `offset` in, `next_offset` out.
"""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Depends, Path, Query, Request
from pydantic import BaseModel, Field, ValidationError
from starlette.requests import ClientDisconnect

from prism_core.errors import Refusal
from prism_resources.platform import Platform


def _platform(request: Request) -> Platform:
    platform: Platform = request.app.state.platform
    return platform


async def _body(request: Request) -> bytes:
    """`api.middleware.limits` stops the reading once there is too much."""
    try:
        return await request.body()
    except ClientDisconnect:
        raise Refusal("invalid_submission", "the upload was cut off") from None


PlatformParam = Annotated[Platform, Depends(_platform)]
BodyParam = Annotated[bytes, Depends(_body)]
SubmissionId = Annotated[str, Path(description="64 hex digits.", examples=["5e" * 32])]


Model = TypeVar("Model", bound=BaseModel)


def read_model(kind: type[Model], body: bytes, *, code: str, if_blank: bytes = b"") -> Model:
    """Raises a Refusal with `code` that names each field at fault."""
    text = body.removeprefix(codecs.BOM_UTF8)
    try:
        return kind.model_validate_json(text if text.strip() else if_blank)
    except ValidationError as error:
        problems = (f"{(each['loc'] or ['body'])[-1]}: {each['msg']}" for each in error.errors())
        raise Refusal(code, "; ".join(problems)) from None


MAX_ROWS = 500

T = TypeVar("T")
Limit = Annotated[int, Query(ge=1, description=f"Over {MAX_ROWS} counts as {MAX_ROWS}.")]
Offset = Annotated[int, Query(ge=0, lt=1 << 31)]


class Paged(BaseModel):
    next_offset: int | None = Field(description="The next page's `offset`. Null on the last page.")


@dataclass(frozen=True)
class Page:
    limit: int
    offset: int

    @classmethod
    def of(cls, limit: int, offset: int, *, most: int = MAX_ROWS) -> "Page":
        return cls(min(limit, most), offset)

    @property
    def to_fetch(self) -> int:
        """One row more than is shown tells whether a page follows, with no count."""
        return self.limit + 1

    def cut(self, fetched: Sequence[T]) -> tuple[list[T], int | None]:
        """The rows to show and the next offset, of rows that start at this page's offset."""
        next_offset = self.offset + self.limit if len(fetched) > self.limit else None
        return list(fetched[: self.limit]), next_offset

    def within(self, everything: Sequence[T]) -> tuple[list[T], int | None]:
        return self.cut(everything[self.offset :])
