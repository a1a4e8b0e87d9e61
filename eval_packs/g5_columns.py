"""The upstream columns of G5's filler and natural questions."""

from typing import Literal

from pydantic import AliasChoices, BaseModel, Field

from eval_packs.columns import Columns, Text, cut_at_word
from eval_packs.items import DocumentItem, Passage, QaItem, RagItem, TextItem

FILLER_CHARS = 50_000
DEMO_PASSAGES = 3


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
        """Most of a longer document, and so perhaps its evidence, would be cut from the prompt."""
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
        return RagItem(
            row=row,
            corpus=self.corpus,
            question=self.question,
            answers=self.answers,
            passages=[Passage(title=each.title, text=each.text) for each in self.passages],
        )


class HelmetDemo(Helmet):
    def render(self, row: int) -> RagItem:
        item = super().render(row)
        return item.model_copy(update={"passages": item.passages[:DEMO_PASSAGES]})
