"""The response bodies that describe submissions and their runs."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from api.dependencies import Paged
from prism_core.lifecycle import Status
from prism_core.outcome import Outcome, Score
from prism_core.review import Quality, Verdict
from prism_core.submission import Event, Json, Labels, Rental, Submission
from prism_resources.runs import Run
from prism_resources.store.runs import LogLine


class ScoreBody(BaseModel):
    kind: Literal["score"] = "score"
    value: int


class NoScoreBody(BaseModel):
    kind: Literal["no_score"] = "no_score"
    reason: int


class Row(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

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
    """`verified` is false for a claim, which is never paid."""
    sealed_loss: float | None
    """A verified model's bits a byte on the sealed text. It comes first in the order of pay."""
    bits_per_byte: float | None
    """The loss on the validation cut, by which claims are compared."""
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


class RunBody(BaseModel):
    pod_id: str
    provider: str
    payer: str
    state: str
    started_at_ms: int
    released_at_ms: int | None
    termination_verified: bool
    rental: Rental | None
    cost_usd: float | None
    """The provider's price for the time that the pod was held. Null until it is released."""
    audit_id: int | None
    """Set on a verification: the operator's own run of a claim."""

    @classmethod
    def of(cls, run: Run) -> Self:
        more = {"pod_id": run.pod_id, "termination_verified": run.is_confirmed_gone}
        return cls.model_validate({**vars(run), "provider": run.backend, **more})


class RunReceipt(BaseModel):
    provider: str
    pod_id: str
    image_digest: str | None
    """The image or template that really ran. Null on the operator's own compute."""
    submission_hash: str
    metrics_hash: str
    """The SHA-256 of `metrics`, as ASCII JSON with sorted keys and no spaces, once nothing of it
    is withheld."""
    termination_verified: bool


class Detail(Row):
    pin_id: str
    """The gateway's website asks for the patch, which may not be public, unless it finds this."""
    recipe: str
    competition_id: str
    retry_count: int
    queue_position: int | None
    """Its place in the queue for a pod, counted from 1. `waiting_for` says why it waits."""
    cancel_asked_at_ms: int | None
    advice: str | None
    """Once it has ended: what became of the hotkey's slot, and what to do next."""
    pod_provider: str | None
    runs: list[RunBody]
    receipt: RunReceipt | None
    architecture_sha256: str | None
    """The registry's digest of its model code. Null until it has an `arch_id`."""
    training_sha256: str
    """The SHA-256 of the whole patch."""
    metrics: Json | None
    metrics_withheld: str | None
    """Why every `clusters` in `metrics` is empty for now. Null if nothing is withheld."""
    screening: Verdict | None
    similarity: Json | None
    review: Quality | None
    agentic: Verdict | None
    """The reviewer's verdict after the run."""
    eval: Json | None
    """The composite behind the score, if it was made under `composite`."""


class Rows(Paged):
    submissions: list[Row]


class Events(Paged):
    events: list[Event]


class DetailWithEvents(BaseModel):
    submission: Detail
    events: list[Event]


class Logs(BaseModel):
    submission_id: str
    logs: list[LogLine]
    next_since: int
    poll_hint_ms: int
    live: bool


class Job(BaseModel):
    submission_id: str
    miner_hotkey: str
    status: Status
    pod_id: str | None
    bpb: float | None
    retry_count: int


class Jobs(Paged):
    jobs: list[Job]


class Receipt(BaseModel):
    submission_id: str
    status: Literal["accepted", "already-queued", "queued"]
    submission_status: Status = Field(description="Under `already-queued`, it may have ended.")
    note: str = Field(description="Once it has ended: what became of the slot, and what to do.")


class Asked(BaseModel):
    submission_id: str
    status: Literal["queued", "cancelling"]


def _score_body(outcome: Outcome) -> ScoreBody | NoScoreBody:
    if isinstance(outcome, Score):
        return ScoreBody(value=outcome.value)
    return NoScoreBody(reason=outcome.reason)
