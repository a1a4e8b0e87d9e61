"""Everything that a jail may say to the examiner. It is checked for shape, never believed."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, TypeAdapter, field_validator, model_validator

from harness.protocol.frames import MAX_BATCH_ROWS, MAX_BATCH_TOKENS, MAX_SEQ_LEN
from harness.protocol.message import Message, Rows
from harness.protocol.report import LossPoint, TokenizerSource

MAX_TENSORS = 50_000
ITEM_BYTES = {
    "BOOL": 1, "U8": 1, "I8": 1, "F8_E4M3": 1, "F8_E5M2": 1,
    "I16": 2, "F16": 2, "BF16": 2,
    "I32": 4, "F32": 4,
    "I64": 8, "F64": 8, "C64": 8,
}  # fmt: skip
"""Element sizes, under safetensors' names for the types."""

Name = Annotated[str, Field(max_length=512)]
Cost = Annotated[float, Field(ge=0, le=1e30)]
Count = Annotated[int, Field(ge=0, lt=1 << 62)]


class TensorSpec(Message):
    name: Name
    dtype: str
    shape: list[Count] = Field(max_length=8)

    @field_validator("dtype")
    @classmethod
    def _is_storable(cls, dtype: str) -> str:
        if dtype not in ITEM_BYTES:
            raise ValueError("is not a type that a checkpoint can hold")
        return dtype

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.elements * ITEM_BYTES[self.dtype]


class Ready(Message):
    """Says that the runner is up. No miner code has run yet, so this claim can be believed."""

    kind: Literal["ready"]
    canary: str = Field(max_length=128)


class Crashed(Message):
    kind: Literal["crashed"]
    error: str = Field(max_length=4000)


class Imported(Message):
    kind: Literal["imported"]
    gpu_type: Name


class TokenizerExport(Message):
    """Announces a `tokenizer.json` as its payload, which is empty if the default is wanted."""

    kind: Literal["tokenizer"]
    source: TokenizerSource
    eos_token_id: NonNegativeInt | None
    bos_token_id: NonNegativeInt | None = None
    """Set if a pretrained model's tokenizer puts it before every text."""


class Built(Message):
    kind: Literal["built"]
    n_params: Count
    tensors: Rows[TensorSpec] = Field(max_length=MAX_TENSORS)
    analytic_flops: Cost
    counted_flops: list[Cost] = Field(max_length=64)
    """A token's cost on each probe batch."""
    attention_flops: Cost = 0
    """What each further position in a row adds to a token's cost."""


class Training(Message):
    passed: int = Field(default=0, ge=0, le=1 << 40)
    """The tokens that went through the model with gradients since the last such claim."""


class WantBatch(Training):
    kind: Literal["batch"]
    rows: int = Field(ge=1, le=MAX_BATCH_ROWS)
    length: int = Field(ge=1, le=MAX_SEQ_LEN)
    has_stepped: bool = False
    """In a preflight: an optimiser has taken a step, so no further batch is needed."""

    @model_validator(mode="after")
    def _fits_in_a_frame(self) -> Self:
        if self.rows * self.length > MAX_BATCH_TOKENS:
            raise ValueError(f"a batch holds at most {MAX_BATCH_TOKENS:,} tokens")
        return self


class Guard(Training):
    kind: Literal["guard"]


class Reported(Message):
    kind: Literal["report"]
    point: LossPoint


class Trained(Training):
    kind: Literal["trained"]
    finish_reason: Name
    train_metrics: dict[Name, bool | Count | float | Name | None] = Field(max_length=64)
    counters: dict[Name, float | None] = Field(max_length=16)


class Weights(Message):
    """Announces tensors whose bytes follow, in this order, as chunks."""

    kind: Literal["weights"]
    tensors: Rows[TensorSpec] = Field(max_length=MAX_TENSORS)
    aliases: dict[Name, Name] = Field(max_length=MAX_TENSORS)


class Chunk(Message):
    kind: Literal["chunk"]


class InstalledFile(Message):
    """Announces a file of an installed package, whose bytes follow as chunks."""

    kind: Literal["file"]
    path: str = Field(max_length=1024)
    size: Count
    executable: bool


class Installed(Message):
    kind: Literal["installed"]


class Loaded(Message):
    kind: Literal["loaded"]
    gpu_type: Name
    max_context: int | None = Field(ge=1)
    shortcuts: list[Literal["shared", "packed", "cache"]] = Field(default=[], max_length=3)
    rounds: bool = False
    """Whether the model computes in 16 bits, so that two paths to a logit agree less closely."""


class Answered(Message):
    """Announces the numbers that were asked for, as its payload."""

    kind: Literal["answered"]
    head: Count = 0
    """Positions that went through the output layer."""


class Unanswered(Message):
    kind: Literal["unanswered"]
    out_of_memory: bool = False
    error: str = Field(default="", max_length=4000)
    """The end of the traceback. In a real exam it may quote a question."""


Claim = Annotated[
    Ready
    | Crashed
    | Imported
    | TokenizerExport
    | Built
    | WantBatch
    | Guard
    | Reported
    | Trained
    | Weights
    | Chunk
    | InstalledFile
    | Installed
    | Loaded
    | Answered
    | Unanswered,
    Field(discriminator="kind"),
]
CLAIM: TypeAdapter[Claim] = TypeAdapter(Claim)
