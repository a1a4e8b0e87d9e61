"""The stored record of a run, which is one pod's training and examining of one submission."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from eval_packs import Battery
from harness.protocol.order import Order, Submitted
from prism_core.payer import Backend
from prism_core.submission import Rental

RunState = Literal["renting", "booting", "training", "examining", "harvested", "failed"]
PhaseResult = Literal["done", "failed"]


@dataclass(frozen=True, kw_only=True)
class PodContact:
    """What the polls so far have shown of the present job on a pod. Timeouts count from these."""

    first_polled_at_ms: int | None = None
    heartbeat_ms: int | None = None
    """The pod's last heartbeat, by the pod's clock."""
    silent_since_ms: int | None = None
    """When the pod was first found to give no answer or no new heartbeat."""


@dataclass(frozen=True, kw_only=True)
class Run(PodContact):
    id: int
    submission_id: str
    backend: Backend
    payer: Literal["miner", "operator"]
    state: RunState
    order_json: str
    """The order that the pod was given after booting. Later changes of settings do not alter it."""
    started_at_ms: int
    released_at_ms: int | None
    checkpoint_sha256: str | None
    launch_round: int
    """The round whose seed drew the run's probes."""
    round: int | None
    """The round whose seed drew the run's exam."""
    pack_digest: str | None
    battery: Battery | None
    """What the exam asked, fixed when the exam was drawn."""
    not_before_ms: int
    """The earliest time to ask the provider or the pod again."""
    phase_result: PhaseResult | None
    """How the pod's boot, training or exam was last seen to have ended. A step is then due."""
    log_lines: int
    """How many of the pod's log lines have been read."""
    rental: Rental | None
    cost_usd: float | None
    audit_id: int | None = None
    """Set on a verification, which is the run that an audit makes on the operator's own compute."""
    terms_id: int | None = None
    """The store's terms when the order was made. None if the settings differed from them."""

    @cached_property
    def order(self) -> Order:
        return Order.model_validate_json(self.order_json)

    @property
    def subject(self) -> Submitted:
        """What the order says to train."""
        assert isinstance(self.order.subject, Submitted)
        return self.order.subject

    @property
    def phase(self) -> Literal["train", "exam"]:
        return "train" if self.state == "training" else "exam"

    @property
    def has_ended(self) -> bool:
        return self.state in ("harvested", "failed")

    @property
    def has_pod_to_poll(self) -> bool:
        return not self.has_ended and self.state != "renting"

    @property
    def is_confirmed_gone(self) -> bool:
        """Whether the pod's deletion was confirmed, and not assumed from the provider's limit."""
        return self.released_at_ms is not None and self.silent_since_ms is None

    @property
    def pod_id(self) -> str:
        return f"prism-{self.submission_id[:12]}-{self.id}"
