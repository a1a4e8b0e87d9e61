"""The bodies that the API answers with."""

from typing import Literal, Self

from pydantic import BaseModel

from prism_core.lifecycle import Status
from prism_core.outcome import Outcome, Score
from prism_core.review import Verdict
from prism_core.submission import Event, Json, Labels, Submission


class ScoreBody(BaseModel):
    kind: Literal["score"] = "score"
    value: int


class NoScoreBody(BaseModel):
    kind: Literal["no_score"] = "no_score"
    reason: int


class Row(BaseModel):
    id: str
    miner_hotkey: str
    epoch: int
    status: Status
    label: str | None
    profile: str
    bpb: float | None
    n_params: int | None
    arch_id: str | None
    score: ScoreBody | NoScoreBody | None
    labels: Labels | None
    waiting_for: str | None
    waiting_since_ms: int | None
    error_detail: str | None
    pod_id: str | None
    created_at_ms: int
    updated_at_ms: int

    @classmethod
    def of(cls, submission: Submission, **more: object) -> Self:
        score = submission.outcome and _score_body(submission.outcome)
        return cls.model_validate({**vars(submission), "score": score, **more})


class Detail(Row):
    recipe: str
    competition_id: str
    retry_count: int
    pod_provider: str | None
    metrics: Json | None
    screening: Verdict | None
    review: Verdict | None
    eval: Json | None
    """The composite behind the score, if it was made under `composite`."""


class Rows(BaseModel):
    submissions: list[Row]


class Events(BaseModel):
    events: list[Event]


class DetailWithEvents(BaseModel):
    submission: Detail
    events: list[Event]


class Receipt(BaseModel):
    submission_id: str
    status: Literal["accepted", "already-queued", "queued"]
    note: str


def _score_body(outcome: Outcome) -> ScoreBody | NoScoreBody:
    if isinstance(outcome, Score):
        return ScoreBody(value=outcome.value)
    return NoScoreBody(reason=outcome.reason)
