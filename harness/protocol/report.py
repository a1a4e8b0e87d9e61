"""What the examiner tells the master."""

from typing import Literal

from pydantic import Field

from harness.protocol.message import Message
from harness.protocol.order import JailKind

Phase = Literal["train", "exam"]
Stage = Literal[
    "examiner", "jail", "dataset", "assets",  # ours
    "contract", "tokenizer", "build", "train", "checkpoint",  # the miner's, before any exam
    "rebuild", "battery",  # the miner's, once the exam is on the pod
]  # fmt: skip
Cap = Literal["steps", "flops", "wall"]
TokenizerSource = Literal["tree", "hook", "default"]


class Failure(Message):
    stage: Stage
    """Where the examiner stood when it happened. A jail cannot choose it."""
    reason: str
    """A fixed name, such as `crashed`, `timeout` or `cap_exceeded`."""
    message: str
    n_params: int | None = None


class RunFailed(Exception):
    """Ends a phase with a failure that the master can classify."""

    def __init__(
        self, stage: Stage, reason: str, message: str, *, n_params: int | None = None
    ) -> None:
        super().__init__(message)
        self.failure = Failure(stage=stage, reason=reason, message=message, n_params=n_params)


class Status(Message):
    format: Literal[1] = 1
    state: Literal["running", "done", "failed"]
    detail: str
    heartbeat_ms: int
    failure: Failure | None = None


class Budget(Message):
    """What the meter counted."""

    steps: int
    steps_cap: int
    tokens_seen: int
    bytes_seen: int
    bytes_per_token: float
    flops_per_token: float
    flops_attested: float
    flops_cap: float
    spend_fraction: float
    wall_s: float
    wall_cap_s: float
    binding_cap: Cap | Literal["none"]


class LossPoint(Message):
    """One report by miner code. A number that was not finite is None."""

    step: int
    loss: float | None
    at_secs: float = 0
    grad_norm: float | None = None
    layer_stats: dict[str, float | None] | None = Field(default=None, max_length=64)


class Telemetry(Message):
    finish_reason: str
    report_count: int
    loss_series: list[LossPoint]


class TokenizerReport(Message):
    source: TokenizerSource
    vocab_size: int
    eos_token_id: int | None


class StoredFile(Message):
    name: str = Field(pattern=r"^[\w-][\w.-]*$")
    bytes: int
    sha256: str


class CheckpointIndex(Message):
    """Lists a frozen checkpoint. The SHA-256 of this document names the whole of it."""

    format: Literal[1] = 1
    shards: list[StoredFile]
    aliases: dict[str, str]
    """Names of tied tensors, each with the name that its data is stored under."""
    n_params: int
    tokenizer: TokenizerReport
    tokenizer_file: StoredFile


class TrainingReport(Message):
    format: Literal[1] = 1
    checkpoint_sha256: str
    n_params: int
    budget: Budget
    tokenizer: TokenizerReport
    telemetry: Telemetry
    train_metrics: dict[str, bool | int | float | str | None]
    """What `train` returned: the miner's word."""
    jail: JailKind
    gpu_type: str
