"""What the master tells a pod to do. It holds no key, seed of a round or credential."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from harness.protocol.message import Message, optional
from harness.protocol.precision import Precision
from harness.protocol.report import Download, Effort, JailKind, Probe

Phase = Literal["train", "exam"]
DependencyFile = Literal["requirements.txt", "pyproject.toml"]
SAMPLE_ROWS = 64
"""Train rows that miner code may read as text."""


class CorpusCut(Message):
    """A Parquet file with a `text` column, and where its validation cut lies."""

    path: str
    sha256: str
    train_rows: int
    """Usable rows that come before the cut. Those after it are trained on too."""
    val_rows: int


class TrainingBudget(Message):
    """The recipe's terms for one training run. Miner code sees them in `ctx`."""

    seed: int
    seq_len: int
    batch_size: int
    max_train_steps: int
    train_hours_cap: float
    train_flops_cap: float
    min_spend_fraction: float
    min_params: int
    max_params: int
    flops_probe_samples: int
    flops_analytic_gap_max: float


class PackageRules(Message):
    """What a patch's dependency file may bring."""

    listed: list[str]
    """Projects that may be installed at any size, with whatever they require."""
    unlisted_bytes: int
    """The limit on all that comes from other projects."""
    same_as: list[Download] | None = None
    """The files of an earlier install. Their projects are offered no other file."""


class Submitted(Message):
    """A patched tree, whose entry builds and trains the model."""

    kind: Literal["submitted"] = "submitted"
    base: str
    entry: str
    config: str | None
    plan: TrainingBudget
    corpus: CorpusCut
    dependencies: DependencyFile | None = None
    """The file to install from. Only one that the patch added or changed is ever named."""
    packages: PackageRules | None = optional()
    exam_precision: Precision | None = optional()
    """The exam's arithmetic on a GPU. None is `fp32`."""
    snapshots: bool = False
    """Whether to keep weight snapshots, for the learning curve."""
    arch: dict[str, int] | None = None
    """Given to miner code as `ctx["arch"]`, to shrink a model for a test."""
    preflight: bool = False
    """Whether a run in miniature comes first."""
    stop_after: int | None = None
    """Shortens a run that earns nothing: the stream ends after this many draws, whatever `ctx`
    says. Only the first snapshot is kept, and the causality check asks only a few probes."""
    g2_ceiling: list[tuple[float, float]] | None = optional()
    """The recipe's ceiling. Like the next field, it is for the master, which grades by it."""
    reference_efforts: dict[str, Effort] | None = optional()
    """What the reference entry needs to spend the FLOPs cap on this backend, by type of GPU."""


class Pretrained(Message):
    """A folder of transformers files. It is examined and never trained."""

    kind: Literal["pretrained"] = "pretrained"
    name: str


class Timeouts(Message):
    """Seconds that each part of a run may take."""

    install_s: float = 1800
    build_s: float = 900
    train_grace_s: float = 120
    """The time allowed past the wall cap, for the last step to end."""
    checkpoint_s: float = 300
    """Kept short, because miner code could go on training while it hands over its weights."""
    exam_s: float = 5400


class Limits(Message):
    """What one jail may use."""

    memory_bytes: int = 8 << 30
    processes: int = 512
    """The limit on processes and threads together."""
    disk_bytes: int = 2 << 30
    """The size of `/tmp`, which holds the work folder, and of `/dev/shm`. Both count as memory."""
    cpu_seconds: int = 3600
    dependency_bytes: int = 1 << 30
    """The limit on what is downloaded, and separately on what is installed."""
    shard_bytes: int = 1_500_000_000
    """A checkpoint is cut into files of about this size."""
    log_bytes: int = 1 << 20
    """Only the end of a longer log is kept."""


class Order(Message):
    format: Literal[1] = 1
    subject: Annotated[Submitted | Pretrained, Field(discriminator="kind")]
    probes: dict[Phase, Probe]
    package_index: str = "https://pypi.org/simple/"
    timeouts: Timeouts = Timeouts()
    limits: Limits = Limits()
    jail: JailKind = "bubblewrap"
    threads: int | None = None
    gpus: int = 0
    """How many GPUs must work inside the jail. With 0, the run takes what it finds."""
    free_disk_bytes: int = 0
    """What training may write to the pod's disk, and so must be free before it starts."""


class Host(Message):
    """What a backend knows about its machine. Unlike the order, it never becomes evidence."""

    hidden: list[Path] = Field(default_factory=list)
    """Files and folders to blank out, should they lie inside what a jail sees of the system."""
    corpus: Path | None = None
    """Where the corpus lies on this machine, if not where the order says."""
    jail: JailKind | None = None
    """The jail that was proved to hold here. If it is unset, the order's jail is used."""

    def localise(self, order: Order) -> Order:
        """Return the order with this machine's corpus path and jail."""
        subject = order.subject
        if self.corpus is not None and isinstance(subject, Submitted):
            corpus = subject.corpus.model_copy(update={"path": str(self.corpus)})
            subject = subject.model_copy(update={"corpus": corpus})
        jail = order.jail if order.jail == "none" else self.jail or order.jail
        return order.model_copy(update={"subject": subject, "jail": jail})
