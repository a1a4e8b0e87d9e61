"""What is known about a submission: its row, its history, its runs and its score."""

from dataclasses import dataclass
from typing import Any, Literal

from prism_core.lifecycle import Status
from prism_core.outcome import Outcome
from prism_core.payer import Backend
from prism_core.recipe import Profile
from prism_core.record import Record

Json = dict[str, Any]


class Labels(Record):
    """How much confidence a score has earned. They travel with it wherever it is shown."""

    profile: Profile
    pack_tier: str | None = None
    jailed: bool = False
    live: bool = False
    attested: bool = False
    contamination_checked: bool = False
    audited: bool = False
    reviewer: str | None = None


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
    n_params: int | None = None
    arch_id: str | None = None
    cancel_asked_at_ms: int | None = None
    outcome: Outcome | None = None
    labels: Labels | None = None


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


RunState = Literal["renting", "booting", "training", "examining", "harvested", "failed"]


@dataclass(frozen=True, kw_only=True)
class Run:
    """One pod's work on one submission."""

    id: int
    submission_id: str
    backend: Backend
    payer: Literal["miner", "operator"]
    state: RunState
    order: str
    """The JSON that the pod was given, once it had booted. Later settings do not reach it."""
    started_at_ms: int
    released_at_ms: int | None
    checkpoint_sha256: str | None
    launch_round: int
    """The round whose seed its probes came from."""
    round: int | None
    """The round whose seed its exam came from."""
    pack_digest: str | None
    battery: Json | None
    """What its exam asked, fixed when the exam was drawn."""
    not_before_ms: int
    """When to ask its provider or its pod again."""
    seen: Literal["done", "failed"] | None
    """How its pod was last seen to have ended what this state had it do. A step is then due."""
    heartbeat_ms: int | None
    """The pod's last, by the pod's clock."""
    silent_since_ms: int | None
    log_lines: int
    """How many of its pod's lines have been seen."""
    rental: Rental | None
    cost_usd: float | None

    @property
    def phase(self) -> Literal["train", "exam"]:
        return "train" if self.state == "training" else "exam"

    @property
    def has_ended(self) -> bool:
        return self.state in ("harvested", "failed")

    @property
    def is_confirmed_gone(self) -> bool:
        """False too if we stopped asking, once the provider's own time limit had passed."""
        return self.released_at_ms is not None and self.silent_since_ms is None

    @property
    def pod_id(self) -> str:
        return f"prism-{self.submission_id[:12]}-{self.id}"
