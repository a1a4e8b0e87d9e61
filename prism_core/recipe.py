"""The terms that every entry of a competition trains under, for each profile."""

import hashlib
import math
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from prism_core.intake import DEV_PIN_ID, DEV_PIN_SHA256
from prism_core.record import Record

Profile = Literal["dev", "live"]


class Recipe(Record):
    """The terms of one competition. The field names are those of `/v1/recipe`."""

    version: str
    competition_id: str
    scoring_generation: int

    automodel_pin_id: str
    automodel_content_sha256: str
    automodel_repo_url: str | None = None
    automodel_git_ref: str | None = None
    automodel_git_commit: str | None = None

    dataset_ref: str
    dataset_url: str | None = None
    dataset_sha256: str | None = None
    """None where any corpus will do. Each run then records the hash of the one it had."""
    dataset_len_bytes: int | None = None
    train_rows: PositiveInt
    """Rows before the validation cut."""
    val_rows: PositiveInt

    seed: int = 0x505249534D
    seq_len: PositiveInt
    batch_size: PositiveInt
    max_train_steps: PositiveInt
    train_hours_cap: PositiveFloat
    train_flops_cap: PositiveFloat
    min_spend_fraction: float
    """A run that stops of its own accord must have spent this share of the FLOPs cap."""
    min_params: int
    max_params: PositiveInt
    flops_probe_samples: int = 8
    flops_analytic_gap_max: float = 0.25

    install_timeout_secs: int
    build_timeout_s: float
    train_grace_s: float
    checkpoint_timeout_s: float
    eval_timeout_s: float
    exam_precision: Literal["fp32", "bf16"] = "fp32"
    """The exam's arithmetic on a GPU, for a model whose kernels take it. A CPU uses `fp32`."""
    min_plausible_bpb: float
    """Fewer bits a token than this on held-out text means that the model saw its labels."""
    g2_ceiling: tuple[tuple[float, ...], ...] = (
        (0.6, 0.84), (0.7, 0.76), (0.8, 0.68), (0.9, 0.62), (1.0, 0.58), (1.2, 0.52), (1.6, 0.49),
    )  # fmt: skip
    """The highest mean G2 accuracy that each loss, in bits a byte, explains."""
    sealed_documents: PositiveInt = 400
    sealed_probes: PositiveInt
    """How many positions of the sealed text the causality check asks again."""
    sealed_urls: tuple[str, ...] = Field(default=(), exclude=True)
    """Parquet files that the sealed text is drawn from. With none, corpus rows are held back."""
    public_patches: dict[str, str] = Field(default_factory=dict, exclude=True)
    """The URL of each patch that anyone may build on, by its SHA-256."""
    needs_gpu: bool = Field(default=False, exclude=True)
    """Whether a run on the CPU is an operator fault. It is no term, so the digest omits it."""

    @property
    def pod_lifetime_hours_cap(self) -> int:
        """The sum of every phase's limit, plus 90 minutes to boot, install and move files."""
        phases_s = self.install_timeout_secs + self.build_timeout_s + self.train_grace_s
        phases_s += self.checkpoint_timeout_s + self.eval_timeout_s
        return math.ceil(self.train_hours_cap + phases_s / 3600 + 1.5)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


_SHARD = (
    "https://huggingface.co/datasets/HuggingFaceFW/fineweb-edu"
    "/resolve/main/sample/10BT/{:03}_00000.parquet"
)
LIVE = Recipe(
    version="2.1.0",
    competition_id="prism-v2.1",
    scoring_generation=21,
    automodel_pin_id="automodel@v0.5.0",
    automodel_content_sha256="f8af64ef572e2e3634dcbae7b351fdcd3c8d458caf2fe974aff26d301a11d838",
    automodel_repo_url="https://github.com/NVIDIA-NeMo/Automodel",
    automodel_git_ref="v0.5.0",
    automodel_git_commit="d02f49cb314554715aabb97e8dba6599c9f6e9e0",
    dataset_ref="HuggingFaceFW/fineweb-edu sample/10BT/010_00000.parquet",
    dataset_url=_SHARD.format(10),
    dataset_sha256="e5a2eae25f057f0856a10bfae314c6ca8ea8bb08456d2131e9e89b2b8305e2f6",
    dataset_len_bytes=2_152_798_864,
    train_rows=2048,
    val_rows=256,
    seq_len=512,
    batch_size=8,
    max_train_steps=20_000,
    train_hours_cap=4.0,
    train_flops_cap=3e18,
    min_spend_fraction=0.5,
    min_params=850_000_000,
    max_params=1_000_000_000,
    install_timeout_secs=1800,
    build_timeout_s=900,
    train_grace_s=120,
    checkpoint_timeout_s=300,
    eval_timeout_s=5400,
    exam_precision="bf16",
    min_plausible_bpb=1.0,
    sealed_probes=16_384,
    sealed_urls=tuple(_SHARD.format(number) for number in range(14) if number != 10),
    public_patches={
        "5d1b35de29548fb100b7d0b9adbf12efa9391d4189db847847f630d2e4026250": (
            "https://raw.githubusercontent.com/BaseIntelligence/base"
            "/0a9e88377ad5ddfb8a8a7a4fdba73821b44de355"
            "/docs/external-miner/examples/dense-1b/automodel.patch"
        )
    },
    needs_gpu=True,
)

# Steps or FLOPs are meant to bind, well before the clock, so a run is the same on a busy machine.
DEV = Recipe(
    version="2.1.0-dev",
    competition_id="prism-dev",
    scoring_generation=0,
    automodel_pin_id=DEV_PIN_ID,
    automodel_content_sha256=DEV_PIN_SHA256,
    dataset_ref="generated, or the file that PRISM_DATASET_PATH names",
    train_rows=2048,
    val_rows=44,
    seq_len=128,
    batch_size=16,
    max_train_steps=200,
    train_hours_cap=90 / 3600,
    train_flops_cap=7e11,
    min_spend_fraction=0.0,
    min_params=0,
    max_params=20_000_000,
    install_timeout_secs=300,
    build_timeout_s=120,
    train_grace_s=20,
    checkpoint_timeout_s=30,
    eval_timeout_s=900,
    min_plausible_bpb=0.0,
    sealed_probes=1024,
)

RECIPES: dict[Profile, Recipe] = {"dev": DEV, "live": LIVE}
