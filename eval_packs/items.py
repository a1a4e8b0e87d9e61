"""The rows of a pack: questions in the form they are asked, each with its answer."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from prism_core.record import Record


class ChoiceItem(Record):
    """Right if the gold pair has the highest log-probability once each is divided."""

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
    """Right if free decoding from the prompt starts with the word."""

    kind: Literal["word"] = "word"
    row: NonNegativeInt
    prompt: str
    word: str
    reference: tuple[str, str]
    """The pair that lm-evaluation-harness scores. It shows the answer, so it is never graded."""


Item = Annotated[ChoiceItem | WordItem, Field(discriminator="kind")]
