"""Defines the rows of a pack: questions in the form in which they are asked, with their answers."""

import hashlib
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from prism_core.record import Record


class ChoiceItem(Record):
    """A multiple-choice question. The best log-probability, once divided, picks the choice."""

    kind: Literal["choice"] = "choice"
    row: NonNegativeInt
    pairs: list[tuple[str, str]]
    """(context, continuation), in source order."""
    divisors: list[PositiveInt]
    """Each choice's characters for `acc_norm`; all ones for `acc`."""
    gold: int

    @model_validator(mode="after")
    def _can_be_graded(self) -> Self:
        if len(self.pairs) < 2:
            raise ValueError("a question needs at least two choices")
        if len(self.divisors) != len(self.pairs):
            raise ValueError("each choice needs one divisor")
        if not 0 <= self.gold < len(self.pairs):
            raise ValueError(f"the answer {self.gold} is not between 0 and {len(self.pairs) - 1}")
        return self


class WordItem(Record):
    """A question that is answered correctly if free decoding starts with the word."""

    kind: Literal["word"] = "word"
    row: NonNegativeInt
    prompt: str
    word: str
    reference: tuple[str, str]
    """The pair that lm-evaluation-harness scores. It shows the answer, so it is never graded."""


class LineItem(Record):
    """A question that is answered correctly if the first decoded line contains an answer."""

    kind: Literal["line"] = "line"
    row: NonNegativeInt
    prompt: str
    answers: list[str] = Field(min_length=1)


class TextItem(Record):
    """A G1 document, or a stretch of G5's filler."""

    kind: Literal["text"] = "text"
    row: NonNegativeInt
    text: str = Field(min_length=1)


class QaItem(Record):
    """A question on one paragraph, for RULER."""

    kind: Literal["qa"] = "qa"
    row: NonNegativeInt
    question: str
    answers: list[str] = Field(min_length=1)
    context: str


class DocumentItem(Record):
    """A multiple-choice question on one long document."""

    kind: Literal["document"] = "document"
    row: NonNegativeInt
    question: str
    choices: list[str] = Field(min_length=2)
    gold: NonNegativeInt
    context: str

    @model_validator(mode="after")
    def _gold_is_a_choice(self) -> Self:
        if self.gold >= len(self.choices):
            raise ValueError(f"the answer {self.gold} is not between 0 and {len(self.choices) - 1}")
        return self


class Passage(Record):
    title: str
    text: str


class RagItem(Record):
    """An open question, with the passages that were retrieved for it."""

    kind: Literal["rag"] = "rag"
    row: NonNegativeInt
    corpus: str
    question: str
    answers: list[str] = Field(min_length=1)
    passages: list[Passage]


Item = Annotated[
    ChoiceItem | WordItem | TextItem | QaItem | DocumentItem | RagItem, Field(discriminator="kind")
]


def fingerprint(item: Item) -> bytes:
    """Hashes a row's content, ignoring its number, case, spacing, label and order of choices."""
    match item:
        case ChoiceItem():
            parts = [context + continuation for context, continuation in item.pairs]
        case WordItem():
            parts = [item.prompt]
        case TextItem():
            parts = [item.text]
        case QaItem():  # RULER hides a paragraph among the others, so each may occur only once
            parts = [item.context]
        case DocumentItem():
            parts = [item.question, item.context]
        case RagItem():
            parts = [item.question]
    plain = sorted(" ".join(part.casefold().split()) for part in parts)
    return hashlib.sha256("\n".join(plain).encode()).digest()


def revealing_text(item: Item) -> str:
    """Returns the text that a model would profit from having been trained on."""
    match item:
        case ChoiceItem():
            return "".join(item.pairs[item.gold])
        case WordItem():
            return "".join(item.reference)
        case TextItem():
            return item.text
        case QaItem():
            return f"{item.context} {item.question} {item.answers[0]}"
        case DocumentItem():
            return f"{item.context} {item.question} {item.choices[item.gold]}"
        case RagItem():
            passages = (passage.text for passage in item.passages)
            return " ".join([*passages, item.question, item.answers[0]])
