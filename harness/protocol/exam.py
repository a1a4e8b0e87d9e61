"""An exam and its responses. Requests carry opaque ids and say nothing of tasks or answers."""

from typing import Annotated, Literal

from pydantic import Field

from harness.protocol.causality import Causality
from harness.protocol.message import Ask, Message, PodDocument, Rows, optional
from harness.protocol.report import Budget, Execution
from harness.protocol.trials import Sweep, SweepAnswer, Timing, TimingAnswer


class Haystack(Message):
    """`head`, then evidence scattered through as much filler as fits. Evidence is never cut."""

    kind: Literal["haystack"] = "haystack"
    tokens: int
    head: str
    evidence: list[tuple[float, str]]
    """Each piece with its depth, 0 to 1. Pieces keep this order, so depths must not fall."""
    filler: str
    """Names one of the exam's `fillers`, whose pieces are cycled through in order."""
    first: int
    """The piece of filler to start from."""
    separator: str
    """Goes between any two pieces."""


class Excerpt(Message):
    """`head`, then `body`, less as much of its middle as must go. It is never padded."""

    kind: Literal["excerpt"] = "excerpt"
    tokens: int
    head: str
    body: str


Fit = Annotated[Haystack | Excerpt, Field(discriminator="kind")]
"""A long text to go before each context of a request, sized in the miner's own tokens.

Its `tokens` counts the whole prompt.
"""


class Choices(Ask):
    """Asks for the log-probability of each continuation, given its context."""

    kind: Literal["choices"] = "choices"
    pairs: list[tuple[str, str]]
    """(context, continuation). A continuation brings its own leading space."""
    fit: Fit | None = None


class Generate(Ask):
    """Asks for a greedy continuation. These are answered before any other request is shown."""

    kind: Literal["generate"] = "generate"
    prompt: str
    max_tokens: int = 8
    until: Literal["word", "line"] = "word"
    """Decoding stops once a run of letters and digits, or a line holding text, has ended."""
    fit: Fit | None = None


class Loss(Ask):
    """Asks for the loss on every token of a text but the first."""

    kind: Literal["loss"] = "loss"
    text: str
    spans: list[tuple[int, int]] | None = None
    """Ranges of characters. The loss on the tokens that touch them is reported apart as well."""


class Curve(Ask):
    """Asks for the loss on these texts at each weight snapshot. No other request may hold them."""

    kind: Literal["curve"] = "curve"
    texts: list[str]


class Complete(Ask):
    """Asks for a continuation with its log-probabilities, for a person to read. Never scored."""

    kind: Literal["complete"] = "complete"
    prompt: str
    max_tokens: int
    temperature: float
    top_logprobs: int


Request = Annotated[
    Choices | Generate | Loss | Curve | Timing | Sweep | Complete, Field(discriminator="kind")
]


class Exam(Message):
    format: Literal[1] = 1
    requests: list[Request]
    fillers: dict[str, list[str]] = Field(default_factory=dict)
    budgets_s: list[float] = Field(default_factory=list)
    """The time for each section. What it has not answered by then stays unanswered. Spare time
    passes on, except that of the last section, which is the learning curve's."""
    untrained: Literal[False] = False
    """Stored exams have this field, and nothing reads it."""
    sealed_probes: int | None = optional()
    """Marks an exam on the sealed text, whose causality check takes this many probes. Nothing
    that the jail prints or raises during such an exam is kept."""


class ChoicesAnswer(Message):
    kind: Literal["choices"] = "choices"
    logprobs: Rows[float]
    """Natural log, summed over the continuation's tokens, in the request's order."""


class GenerateAnswer(Message):
    kind: Literal["generate"] = "generate"
    text: str
    """All that was decoded, including whatever closed the word or line."""


class LossAnswer(Message):
    kind: Literal["loss"] = "loss"
    nats: float
    """Summed over the scored tokens, with the charge for text that does not round-trip."""
    tokens: int
    span_nats: float | None = None
    unigram_nats: float | None = None
    """The same sum for a unigram model of the tokens served in training, if there was any."""


class CurvePoint(Message):
    budget: Budget
    """The meter when the snapshot was taken."""
    losses: Rows[LossAnswer | None]


class CurveAnswer(Message):
    kind: Literal["curve"] = "curve"
    points: Rows[CurvePoint] = Field(max_length=12)


class Token(Message):
    token: str
    token_id: int
    logprob: float


class ChosenToken(Token):
    top: Rows[Token]


class CompleteAnswer(Message):
    kind: Literal["complete"] = "complete"
    text: str
    tokens: Rows[ChosenToken]
    prompt_tokens: int
    finish_reason: Literal["length", "eos", "time"]


Answer = Annotated[
    ChoicesAnswer
    | GenerateAnswer
    | LossAnswer
    | CurveAnswer
    | TimingAnswer
    | SweepAnswer
    | CompleteAnswer,
    Field(discriminator="kind"),
]


class Positions(Message):
    """Token positions computed, padding included."""

    body: int = 0
    head: int = 0
    audit: int = 0


class Responses(PodDocument):
    format: Literal[1] = 1
    exam_sha256: str
    answers: dict[str, Answer]
    """By request id. A request that the model failed on is absent."""
    positions: Positions = Positions()
    truncated_sections: Rows[int] = Field(default_factory=list)
    execution: Execution | None = None
    causality: Causality | None = None
