"""What a reviewer is shown, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, Self

from pydantic import Field

from prism_core.record import Record
from prism_core.scoring.similarity import Similarity
from prism_core.screening.delta import Delta
from prism_core.submission import Json

COPY_CODES = ("ast_architecture_copy", "near_identical_harness_copy")
CHEAT_CODES = (
    "inconsistent_metrics", "eval_short_circuit", "missing_telemetry_hooks",
    "non_causal_label_leak", "tokenizer_gaming", "obfuscation_to_hide_copy", *COPY_CODES, "other",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Neighbour:
    """An earlier submission of another miner, and how much of this one's code it has."""

    id: str
    similarity_bps: int
    files: Mapping[str, bytes] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Case:
    submission_id: str
    delta: Delta
    patch: bytes = field(default=b"", repr=False)
    neighbours: Sequence[Neighbour] = ()
    """The nearest first."""
    metrics: Json | None = None
    """The run's METRICS_JSON, with its tokenizer card. None before the pod."""
    traces: Json | None = None
    """What each phase's jail was seen to do. No exam's question is in it."""
    receipt: Json | None = None


class Finding(NamedTuple):
    code: str
    message: str


class Verdict(Record):
    verdict: Literal["clean", "suspicious", "cheat"]
    cheat_codes: tuple[str, ...] = ()
    rationale: str
    reviewer: str
    nearest_id: str | None = None
    similarity_bps: int | None = None
    """By the copy gate, never by a reviewer."""

    @classmethod
    def against(cls, findings: Sequence[Finding], *, reviewer: str) -> Self:
        return cls(
            verdict="cheat",
            cheat_codes=tuple(dict.fromkeys(finding.code for finding in findings)),
            rationale=" ".join(f"{code}: {message}" for code, message in findings[:5]),
            reviewer=reviewer,
        )

    @property
    def is_clean(self) -> bool:
        return self.verdict == "clean"


class Quality(Record):
    """For the record. No value of it rejects anything."""

    quality_score: int = Field(ge=0, le=1000)
    issues: tuple[str, ...] = ()
    prompt_version: str


class Reviewer(Protocol):
    @property
    def name(self) -> str:
        """Shown beside every score that this reviewer judged."""
        ...

    def similarity(self, case: Case) -> Similarity | None:
        """None from a reviewer that has no such opinion, or with nothing to compare."""
        ...

    def quality(self, case: Case) -> Quality | None: ...

    def review(self, case: Case) -> Verdict:
        """Judge a case. Raises OperatorFault when it cannot: no verdict is ever made up."""
        ...
