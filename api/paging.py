"""Every list is paged alike: `limit` and `offset` in, `next_offset` out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Query
from pydantic import BaseModel, Field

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
