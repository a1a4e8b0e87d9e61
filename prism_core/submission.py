"""What is known about a submission: its row, its history, its score's labels and its rental."""

from dataclasses import dataclass
from typing import Any

from prism_core.lifecycle import Status
from prism_core.outcome import Outcome
from prism_core.recipe import Profile
from prism_core.record import Record

Json = dict[str, Any]


class Labels(Record):
    """How far a score can be trusted. The labels are shown wherever the score is."""

    profile: Profile
    pack_tier: str | None = None
    """Which kind of pack the exam's questions came from."""
    jailed: bool = False
    """Whether both training and the exam ran in a jail."""
    live: bool = False
    """Whether the traces or the meter show that both training and the exam ran."""
    attested: bool = False
    """Whether training drew its batches from the meter, and wrote to none of its counters."""
    contamination_checked: bool = False
    """Whether the model was compared on public and private questions."""
    audited: bool = False
    """Whether the score is the result of an audit. A first run by the operator needs none."""
    verified: bool = False
    """Whether the operator's own compute trained the model. If not, the score is a claim."""
    reviewer: str | None = None
    """Who gave the verdict: `llm:<model>`, `offline` (a few fixed rules), `copy gate`,
    `static rules`, `evidence` (a finding) or `audit` (a failed audit)."""


@dataclass(frozen=True, kw_only=True)
class Submission:
    id: str
    miner_hotkey: str
    miner_coldkey: str | None
    label: str | None
    epoch: int
    """The epoch of intake. It does not decide which epoch pays."""
    profile: Profile
    recipe: str
    competition_id: str
    created_at_ms: int
    updated_at_ms: int
    status: Status = Status.QUEUED
    attempt: int = 1
    """Goes up each time the submission is queued again after a failure."""
    retry_count: int = 0
    """Automatic retries since the miner last sent it."""
    waiting_for: str | None = None
    waiting_since_ms: int | None = None
    error_detail: str | None = None
    pod_id: str | None = None
    bpb: float | None = None
    bits_per_byte: float | None = None
    """The loss on the validation cut."""
    n_params: int | None = None
    arch_id: str | None = None
    cancel_asked_at_ms: int | None = None
    outcome: Outcome | None = None
    labels: Labels | None = None
    sealed_loss: float | None = None
    """The verified model's bits a byte on the sealed text that is in use."""

    @property
    def is_verified(self) -> bool:
        return self.labels is not None and self.labels.verified

    @property
    def owner(self) -> str:
        """Whom limits and turns are counted by: the coldkey, or the hotkey if none is known."""
        return self.miner_coldkey or self.miner_hotkey


@dataclass(frozen=True)
class Event:
    stage: Status
    detail: Json | None
    at_ms: int


class Rental(Record):
    """A machine that a provider bills for."""

    provider_pod_id: str
    gpu: str
    gpu_count: int
    usd_per_hour: float | None
    """For all of its GPUs. None where the provider names no price."""
    image: str
    """The image or template that really ran."""
    rented_at_ms: int

    def cost_usd(self, until_ms: int) -> float | None:
        hours = max(until_ms - self.rented_at_ms, 0) / 3_600_000
        return None if self.usd_per_hour is None else round(self.usd_per_hour * hours, 6)
