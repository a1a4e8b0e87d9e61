"""The states of a submission and of a hotkey's slot, and what moves them."""

from dataclasses import dataclass
from enum import StrEnum

from prism_core.errors import PrismError

MAX_AUTO_RETRIES = 3
TRIES_WINDOW_DAYS = 7
MAX_TRIES = {"exam": 3, "cancellation": 10}
"""How many exams that end without a score, and cancellations, a coldkey may have in that time."""
BLOCKED_WINDOW_MS = 30 * 60 * 1000


class Status(StrEnum):
    QUEUED = "queued"
    SIMILARITY = "similarity"
    LLM_REVIEW = "llm_review"
    PROVISIONING = "provisioning"
    RUNNING = "running"
    SCORING = "scoring"
    TERMINATED = "terminated"
    FAILED = "failed"
    REJECTED = "rejected"

    @property
    def is_final(self) -> bool:
        return self in (Status.TERMINATED, Status.FAILED, Status.REJECTED)


TRANSITIONS: dict[Status, set[Status]] = {
    Status.QUEUED: {
        Status.SIMILARITY,
        Status.LLM_REVIEW,
        Status.PROVISIONING,  # screened already, and a pod has come free
        Status.SCORING,  # measured already: a retry never trains again for a fault in review
        Status.FAILED,
    },
    Status.SIMILARITY: {Status.LLM_REVIEW, Status.REJECTED, Status.FAILED},
    Status.LLM_REVIEW: {Status.PROVISIONING, Status.REJECTED, Status.FAILED},
    Status.PROVISIONING: {Status.RUNNING, Status.QUEUED, Status.FAILED},
    Status.RUNNING: {Status.SCORING, Status.REJECTED, Status.FAILED},
    Status.SCORING: {Status.TERMINATED, Status.FAILED},
    Status.FAILED: {Status.QUEUED},
    Status.TERMINATED: set(),
    Status.REJECTED: set(),
}


class IllegalTransition(PrismError):
    pass


def check_transition(current: Status, target: Status) -> None:
    if target not in TRANSITIONS[current]:
        raise IllegalTransition(f"a submission that is {current} cannot become {target}")


class SlotState(StrEnum):
    OPEN = "open"
    REGISTERED = "registered"
    BLOCKED = "blocked"
    REJECTED = "rejected"


@dataclass(frozen=True)
class Slot:
    state: SlotState = SlotState.OPEN
    submission_id: str | None = None
    since_ms: int = 0

    def admits(self, now_ms: int) -> bool:
        if self.state is SlotState.BLOCKED:
            return now_ms - self.since_ms <= BLOCKED_WINDOW_MS
        return self.state is SlotState.OPEN


@dataclass(frozen=True)
class Fault:
    """Why a submission failed, under one of the API's failure classes."""

    name: str
    retried: bool
    slot: SlotState


OPERATOR = Fault("install", retried=True, slot=SlotState.OPEN)
INSTALL_DEPS = Fault("install_deps", retried=False, slot=SlotState.OPEN)
TRAIN_SCRIPT = Fault("train_script", retried=False, slot=SlotState.OPEN)
IN_EXAM = Fault("install", retried=False, slot=SlotState.BLOCKED)
"""Miner code ended its own exam. It has seen the questions, so it gets only a short window."""
LLM_INFRA = Fault("llm_infra", retried=True, slot=SlotState.OPEN)
PAYER = Fault("payer", retried=False, slot=SlotState.OPEN)
CANCELLED = Fault("cancelled", retried=False, slot=SlotState.OPEN)
CANCELLED_IN_EXAM = Fault("cancelled", retried=False, slot=SlotState.BLOCKED)
