"""Turns rows in a publisher's layout into pack items, for G1 and G5. G2 has its own module."""

from abc import abstractmethod
from typing import Annotated, Literal

from pydantic import AfterValidator, AliasChoices, BaseModel, Field

from eval_packs.pack.items import DocumentItem, Item, QaItem, RagItem, TextItem
from eval_packs.pack.rows import Row, explain
from prism_core.errors import PrismError

MIN_CHARS, MAX_CHARS = 64, 2048

FILLER_CHARS = 50_000
DEMO_PASSAGES = 3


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
        """Returns the item, or None if the task has no use for it. A bad row raises ValueError."""

    @classmethod
    def read(cls, number: int, row: Row) -> Item | None:
        try:
            return cls.model_validate(row.values).render(number)
        except ValueError as error:  # not chained: it quotes the row, which may be private
            raise BadRow(f"{row.place}: not a valid row: {explain(error)}.") from None


def cut_at_word(text: str, limit: int) -> str:
    """Cuts to at most `limit` characters, at the end of a word unless that would lose half."""
    if len(text) <= limit:
        return text
    end = next((end for end in range(limit, limit // 2, -1) if text[end].isspace()), limit)
    return text[:end].rstrip()


class Document(Columns):
    text: str = Field(validation_alias=AliasChoices("text", "content"))

    def render(self, row: int) -> TextItem | None:
        text = cut_at_word(self.text.strip(), MAX_CHARS)
        return TextItem(row=row, text=text) if len(text) >= MIN_CHARS else None


class Filler(Columns):
    text: str

    def render(self, row: int) -> TextItem | None:
        text = cut_at_word(self.text.strip(), FILLER_CHARS)
        return TextItem(row=row, text=text) if text else None


class Spans(BaseModel):
    text: list[Text] = Field(min_length=1)


class Squad(Columns):
    context: Text
    question: Text
    answers: Spans

    def render(self, row: int) -> QaItem:
        answers = list(dict.fromkeys(self.answers.text))
        return QaItem(row=row, question=self.question, answers=answers, context=self.context)


class LongBench(Columns):
    context: Text
    question: Text
    a: Text = Field(alias="choice_A")
    b: Text = Field(alias="choice_B")
    c: Text = Field(alias="choice_C")
    d: Text = Field(alias="choice_D")
    answer: Literal["A", "B", "C", "D"]
    length: Literal["short", "medium", "long"] = "short"

    def render(self, row: int) -> DocumentItem | None:
        """Skips all but short documents, because cutting a longer one could remove its evidence."""
        if self.length != "short":
            return None
        return DocumentItem(
            row=row,
            question=self.question,
            choices=[self.a, self.b, self.c, self.d],
            gold="ABCD".index(self.answer),
            context=self.context,
        )


class Retrieved(BaseModel):
    title: str
    text: str


class Helmet(Columns):
    corpus: Text = "helmet"
    question: Text
    answers: list[Text] = Field(min_length=1)
    passages: list[Retrieved] = Field(
        min_length=1, validation_alias=AliasChoices("ctxs", "passages")
    )

    def render(self, row: int) -> RagItem:
        return RagItem(row=row, **self.model_dump())


class HelmetDemo(Helmet):
    def render(self, row: int) -> RagItem:
        item = super().render(row)
        return item.model_copy(update={"passages": item.passages[:DEMO_PASSAGES]})
