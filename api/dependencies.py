"""The parameters that routes share: the platform, the body, a submission's id and a page.

Every list is paged in the same way: it takes `limit` and `offset`, and returns `next_offset`.
"""

import codecs
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Depends, Path, Query, Request
from pydantic import BaseModel, Field, ValidationError

from prism_core.errors import Refusal
from prism_resources.platform import Platform

MAX_ROWS = 500
Model = TypeVar("Model", bound=BaseModel)
T = TypeVar("T")


def _platform(request: Request) -> Platform:
    platform: Platform = request.app.state.platform
    return platform


async def _body(request: Request) -> bytes:
    """Returns the body, which `api.middleware.limits` has read within its limits."""
    return await request.body()


PlatformParam = Annotated[Platform, Depends(_platform)]
BodyParam = Annotated[bytes, Depends(_body)]
SubmissionId = Annotated[str, Path(description="64 hex digits.", examples=["5e" * 32])]


def read_model(kind: type[Model], body: bytes, *, code: str, if_blank: bytes = b"") -> Model:
    """Parses a JSON body, or raises a Refusal with `code` that names each field at fault.

    A route parses its own body when it must know who is calling before it looks at the content.
    """
    text = body.removeprefix(codecs.BOM_UTF8)
    try:
        return kind.model_validate_json(text if text.strip() else if_blank)
    except ValidationError as error:
        problems = (f"{(each['loc'] or ['body'])[-1]}: {each['msg']}" for each in error.errors())
        raise Refusal(code, "; ".join(problems)) from None


Limit = Annotated[int, Query(ge=1, description=f"Over {MAX_ROWS} counts as {MAX_ROWS}.")]
Offset = Annotated[int, Query(ge=0, lt=1 << 31)]


class Paged(BaseModel):
    next_offset: int | None = Field(description="The next page's `offset`. Null on the last page.")


@dataclass(frozen=True)
class Page:
    limit: int
    offset: int

    def fetch(self, query: Callable[..., Sequence[T]]) -> tuple[list[T], int | None]:
        """Calls `query` with `limit` and `offset`, and returns the rows and the next offset."""
        rows = query(limit=self.limit + 1, offset=self.offset)  # one more shows if a page follows
        return list(rows[: self.limit]), self.offset + self.limit if rows[self.limit :] else None

    def within(self, everything: Sequence[T]) -> tuple[list[T], int | None]:
        """Returns this page of a list that is already in memory, and the next offset."""
        return self.fetch(lambda limit, offset: everything[offset : offset + limit])


def paging(default_rows: int) -> object:
    """Returns the dependency that reads a `Page` from the query's `limit` and `offset`."""

    async def read_page(limit: Limit = default_rows, offset: Offset = 0) -> Page:
        return Page(min(limit, MAX_ROWS), offset)

    return Depends(read_page)


PageParam = Annotated[Page, paging(default_rows=50)]
