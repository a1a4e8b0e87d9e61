"""What the upstream layouts of every group share."""

from abc import abstractmethod
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from eval_packs.items import Item
from eval_packs.rows import Row, explain
from prism_core.errors import PrismError


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


Text = Annotated[str, AfterValidator(_not_blank)]


class BadRow(PrismError):
    pass


class Columns(BaseModel):
    """One row as its publisher lays it out. Columns that no prompt uses are ignored."""

    @abstractmethod
    def render(self, row: int) -> Item | None:
        """None for a sound row that the task has no use for. Raises ValueError for a bad one."""

    @classmethod
    def read(cls, number: int, row: Row) -> Item | None:
        try:
            return cls.model_validate(row.values).render(number)
        except ValueError as error:  # not chained: it quotes the row, which may be private
            raise BadRow(f"{row.place}: not a valid row: {explain(error)}.") from None


def cut_at_word(text: str, limit: int) -> str:
    """At most `limit` characters, ending on a whole word unless that would lose half of them."""
    if len(text) <= limit:
        return text
    end = next((end for end in range(limit, limit // 2, -1) if text[end].isspace()), limit)
    return text[:end].rstrip()
