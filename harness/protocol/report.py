"""What the examiner tells the master: its status, its proof of execution and its training report.

The proof shows that a jail ran for this order, and nothing more. The notes at the end are for a
person at a terminal. They are no evidence, so only the miner's kit and rehearsals fetch them.
"""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat

from harness.protocol.message import Message, PodDocument, Rows, Text, Whole, optional

TraceKind = Literal["file", "network", "process"]
JailKind = Literal["bubblewrap", "seccomp", "seccomp+landlock", "none"]
MAX_EXAMPLES = 100


class Probe(Message):
    """Things for the runner to do, which nobody could have known before the order was written."""

    file: str
    """The name of a file to write in the work folder."""
    host: str
    """A host name to resolve. It is under `.invalid`, and the jail has no network."""
    token: str
    """A word to echo through a child process."""
    canary: str
    """A word to hand back."""


class Traces(Message):
    counts: dict[TraceKind, Whole]
    examples: dict[TraceKind, Rows[Text]]
    """The first writes, internet addresses and programs, as strace showed them."""
    probe_seen: Rows[TraceKind]


class Execution(Message):
    """What the examiner saw of one phase from outside its jail."""

    canary: str = Field(max_length=128)
    traces: Traces | None
    """What strace saw, or None on a host that cannot trace."""
    metered_tokens: Whole
    """The tokens that were served for training, or asked about in the exam."""
    wall_s: float
    limit_s: float
    survivors: Whole
    """Processes still there after the jail was ended."""
    memory_guard: Literal["cgroup", "watched", "none"]
    jail: JailKind | None = None
    """The kind of jail that ran, or None in evidence that does not say."""

    @property
    def has_run(self) -> bool:
        probe_shows = self.traces is not None and {"file", "process"} <= {*self.traces.probe_seen}
        return probe_shows or self.metered_tokens > 0


Stage = Literal[
    "examiner", "host", "jail", "dataset", "assets", "index",  # ours
    "install_deps", "contract", "tokenizer", "build", "train", "checkpoint",  # the miner's
    "preflight",  # the miner's: the trial exam before training
    "rebuild", "battery",  # the miner's, once the exam is on the pod
]  # fmt: skip
LOG_LINES, LOG_LINE_CHARS = 100, 500
Cap = Literal["steps", "flops", "wall"]
ShortText = Annotated[Text, Field(max_length=64)]
TokenizerSource = Literal["tree", "hook", "default"]


class Failure(Message):
    stage: Stage
    """Where the examiner stood when it happened. A jail cannot choose it."""
    reason: str
    """A fixed name, such as `crashed`, `timeout` or `cap_exceeded`."""
    message: str
    n_params: int | None = Field(default=None, ge=0, le=1 << 62)


class RunFailed(Exception):
    """Ends a phase with a failure that the master can classify."""

    def __init__(
        self, stage: Stage, reason: str, message: str, *, n_params: int | None = None
    ) -> None:
        super().__init__(message)
        self.failure = Failure(stage=stage, reason=reason, message=message, n_params=n_params)


class LogTail(Message):
    """The last lines that miner code printed while it trained."""

    total: int = Field(ge=0, lt=1 << 62)
    """Lines so far, these included."""
    lines: Rows[Annotated[str, Field(max_length=LOG_LINE_CHARS)]] = Field(max_length=LOG_LINES)


class Status(PodDocument):
    format: Literal[1] = 1
    state: Literal["running", "done", "failed"]
    detail: str
    heartbeat_ms: int = Field(ge=0, lt=1 << 62)
    failure: Failure | None = None
    log: LogTail | None = None


class Budget(Message):
    """What the meter counted."""

    steps: Whole
    steps_cap: Whole
    tokens_seen: Whole
    tokens_passed: Whole | None = optional()
    """The tokens that the jail counted through the model. The higher of the two is charged."""
    bytes_seen: Whole
    bytes_per_token: float
    flops_per_token: float
    flops_attested: float
    flops_cap: float
    spend_fraction: float
    wall_s: float
    wall_cap_s: float
    binding_cap: Cap | Literal["none"]


class Effort(Message):
    """Work as the examiner measures it from outside the jail. None is a figure that it lacks."""

    cpu_s: NonNegativeFloat | None = None
    gpu_joules: NonNegativeFloat | None = None
    tensor_s: NonNegativeFloat | None = None
    """The seconds for which tensor cores were busy, summed over the GPUs."""

    def combined(self, other: "Effort", how: Callable[[float, float], float | None]) -> "Effort":
        """Applies `how` to each figure that both have."""
        pairs = ((name, ours, getattr(other, name)) for name, ours in self)
        return Effort(**{name: how(a, b) for name, a, b in pairs if None not in (a, b)})


class Snapshots(Message):
    """The meter at each weight snapshot, and at the checkpoint."""

    taken: list[Budget]
    final: Budget


class Flops(Message):
    """Estimates of the cost of training on one token. The highest is charged."""

    floor: float
    """The cost that the examiner works out from the tensors alone."""
    analytic: float
    counted: float | None
    """The cost counted on a few steps, or None if the model is too large or the count failed."""
    estimator: Literal["counted", "analytic_fallback"]
    analytic_gap_exceeded: bool

    @property
    def charged(self) -> float:
        return max(self.floor, self.analytic, self.counted or 0)


class LossPoint(Message):
    """One report by miner code. A number that was not finite is None."""

    step: Whole
    loss: float | None
    at_secs: float = 0
    grad_norm: float | None = None
    layer_stats: dict[ShortText, float | None] | None = Field(default=None, max_length=64)


class Telemetry(Message):
    finish_reason: Text
    report_count: Whole
    loss_series: Rows[LossPoint]


class TokenizerCard(Message):
    """Describes a tokenizer for a reviewer. Its flags fail no run."""

    probe_tokens_per_byte: float
    probe_roundtrip_ok: bool
    vocab_sampled: Whole
    vocab_multiword_frac: float
    vocab_max_token_bytes: Whole
    flags: Rows[Literal["extreme_compression", "multiword_tokens", "lossy_roundtrip"]]


class TokenizerReport(Message):
    source: TokenizerSource
    id: Text
    """The SHA-256 of its `tokenizer.json`."""
    vocab_size: Whole
    eos_token_id: Whole | None
    fingerprint: Text
    probe_tokens: Whole
    card: TokenizerCard


class Download(Message):
    name: Text
    bytes: Whole
    sha256: Text


class Dependencies(Message):
    """What a miner's dependency file brought."""

    manifest: Text
    downloads: Rows[Download]
    """Every file that the index served, hashed by the examiner on its way to the jail."""
    installed_files: Whole
    installed_bytes: Whole
    installed_sha256: Text


class StoredFile(Message):
    name: str = Field(pattern=r"^[\w-][\w.-]*$")
    bytes: Whole
    sha256: Text


class CheckpointIndex(PodDocument):
    """Lists a frozen checkpoint. The SHA-256 of this document names the whole of it."""

    format: Literal[1] = 1
    shards: Rows[StoredFile]
    aliases: dict[str, str]
    """Names of tied tensors, each with the name that its data is stored under."""
    n_params: Whole
    tokenizer: TokenizerReport
    tokenizer_file: StoredFile


class TrainingReport(PodDocument):
    format: Literal[1] = 1
    checkpoint_sha256: Text
    n_params: Whole
    budget: Budget
    flops: Flops
    effort: Effort | None = optional()
    claimed_counters: dict[Text, float | None]
    """Counters of the stream that miner code wrote to. Any makes the run unattested."""
    dependencies: Dependencies | None
    tokenizer: TokenizerReport
    telemetry: Telemetry
    train_metrics: dict[Text, bool | int | float | Text | None]
    """What `train` returned: the miner's word."""
    jail: JailKind
    gpu_type: Text
    execution: Execution
    harness_files_sha256: Text


class TrainingNotes(PodDocument):
    warnings: Rows[Text]
    """What the preflight found that does not stop a run."""
    step_s: float
    """The mean time of a step over the later half of the run, which leaves compiling out."""
    effort_at_cap: Effort | None
    """For a shortened run: the effort of its later half, scaled up to the FLOPs cap."""
    freeze_s: float
    """The time that handing the weights over took."""
    free_disk_bytes: int
    """The free disk space when the phase began."""
    corpus_bytes: int
    """The size of the corpus file, plus its text as unpacked during training."""
    checkpoint_bytes: int
    snapshot_bytes: int = 0
    """The size of the first snapshot, if any."""
    peak_memory_bytes: int


class Work(Message):
    seconds: float = 0
    positions: int = 0


class ExamNotes(PodDocument):
    first_error: Text | None
    """The traceback of the first request that went unanswered because the model raised."""
    load_s: float
    shortcuts: list[Text] = Field(default=[], max_length=3)
    sections: dict[int, Work] = Field(max_length=64)
    probe_s: float
    """The time that the causality check's probes took, without loading the model again."""
    peak_memory_bytes: int
