"""Reads the G2 benchmarks' upstream columns into lm-evaluation-harness's zero-shot prompts."""

import re
from collections.abc import Sequence

from pydantic import BaseModel, Field

from eval_packs.exam.questions import choice_item
from eval_packs.pack.columns import Columns, Text
from eval_packs.pack.items import ChoiceItem, WordItem
from eval_packs.pack.words import split_last_word


class Lambada(Columns):
    text: Text

    def render(self, row: int) -> WordItem:
        prompt, word = split_last_word(self.text)
        context, _, rest = self.text.rpartition(" ")
        return WordItem(row=row, prompt=prompt, word=word, reference=(context, f" {rest}"))


class HellaSwag(Columns):
    activity_label: Text
    ctx_a: Text
    ctx_b: str
    endings: list[Text]
    label: int

    def render(self, row: int) -> ChoiceItem:
        context = _untag(f"{self.activity_label}: {self.ctx_a} {self.ctx_b.capitalize()}")
        return _by_length(row, context, [_untag(ending) for ending in self.endings], self.label)


class Piqa(Columns):
    goal: Text
    sol1: Text
    sol2: Text
    label: int

    def render(self, row: int) -> ChoiceItem:
        context = f"Question: {self.goal}\nAnswer:"
        return _by_length(row, context, [self.sol1, self.sol2], self.label)


class LabelledChoices(BaseModel):
    text: list[Text]
    label: list[str]

    def position(self, key: str) -> int:
        """Returns the position of a label. Labels are letters in most rows, and digits in some."""
        if len(self.label) != len(self.text):
            raise ValueError(f"choices has {len(self.text)} texts but {len(self.label)} labels")
        if self.label.count(key) != 1:
            raise ValueError(f"answerKey {key!r} must match exactly one of {self.label}")
        return self.label.index(key)


class Arc(Columns):
    question: Text
    choices: LabelledChoices
    key: str = Field(alias="answerKey")

    def render(self, row: int) -> ChoiceItem:
        context = f"Question: {self.question}\nAnswer:"
        return _by_length(row, context, self.choices.text, self.choices.position(self.key))


class OpenBookQa(Columns):
    question_stem: Text
    choices: LabelledChoices
    key: str = Field(alias="answerKey")

    def render(self, row: int) -> ChoiceItem:
        gold = self.choices.position(self.key)
        return _by_length(row, self.question_stem, self.choices.text, gold)


class Winogrande(Columns):
    sentence: Text
    option1: Text
    option2: Text
    answer: int = Field(ge=1, le=2)

    def render(self, row: int) -> ChoiceItem:
        """Each option fills the blank, and what is scored is the rest of the sentence."""
        before, _, after = self.sentence.partition("_")
        if not after.strip():
            raise ValueError("sentence needs a blank, written _, with text after it")
        pairs = [(before + option, f" {after.strip()}") for option in (self.option1, self.option2)]
        return ChoiceItem(row=row, pairs=pairs, divisors=[1, 1], gold=self.answer - 1)


class BoolQ(Columns):
    passage: Text
    question: Text
    answer: bool

    def render(self, row: int) -> ChoiceItem:
        """Leaves scores undivided, because dividing by length would favour "yes" over "no"."""
        context = f"{self.passage}\nQuestion: {self.question}?\nAnswer:"
        pairs = [(context, " no"), (context, " yes")]
        return ChoiceItem(row=row, pairs=pairs, divisors=[1, 1], gold=int(self.answer))


def _by_length(row: int, context: str, choices: Sequence[str], gold: int) -> ChoiceItem:
    """Returns an `acc_norm` item. The joining space is scored, but not counted as a character."""
    if not all(choices):
        raise ValueError("a choice is empty once its [tags] are removed")
    return choice_item(row, context, choices, gold)


def _untag(text: str) -> str:
    """Remove the section tags that HellaSwag's how-to rows carry."""
    text = text.strip().replace(" [title]", ". ")
    return re.sub(r"\[.*?\]", "", text).replace("  ", " ")
