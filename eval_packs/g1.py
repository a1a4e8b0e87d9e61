"""The upstream columns of G1's documents."""

from pydantic import AliasChoices, Field

from eval_packs.columns import Columns, cut_at_word
from eval_packs.items import TextItem

MIN_CHARS, MAX_CHARS = 64, 2048


class Document(Columns):
    text: str = Field(validation_alias=AliasChoices("text", "content"))

    def render(self, row: int) -> TextItem | None:
        text = cut_at_word(self.text.strip(), MAX_CHARS)
        return TextItem(row=row, text=text) if len(text) >= MIN_CHARS else None
