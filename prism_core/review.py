"""Defines what a reviewer is shown and what it answers, and when a charge of copying counts.

A *trope* is a part that every modern model has. A charge that cites only tropes is discounted.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, Self

from pydantic import Field

from prism_core.record import Record
from prism_core.screening.source import Delta
from prism_core.submission import Json

_TROPES = (
    "rmsnorm", "layernorm", "layer norm(?:ali[sz]ation)?", "batchnorm", "groupnorm", "pre-norm",
    "post-norm", "rotary", "rope", "alibi", "positional embed(?:ding)?", "swiglu", "geglu",
    "feed[- ]forward", "gated residual", "parallel residual", "multi-?head attention",
    "grouped-query", "gqa", "mqa", "flash ?attention", "weight tying",
)  # fmt: skip
_TROPE = re.compile(rf"\b(?:{'|'.join(_TROPES)})s?\b", re.IGNORECASE)  # "property" has no RoPE
_DISTINCTIVE = re.compile(
    r"\b(?:custom|novel|unusual|unique|distinctive|bespoke|verbatim|line[- ](?:for|by)[- ]line"
    r"|comment|docstring|typo|magic|renamed|mixer|delta[- ]rule|router"
    r"|(?:variable|class) name)s?\b",
    re.IGNORECASE,
)
_DENIED = re.compile(r"\b(?:no|not|nothing|without)\b[^,;.]*", re.IGNORECASE)
_IDENTIFIER = re.compile(r"\b[A-Za-z]\w*(?:_[A-Za-z]|[a-z][A-Z][a-z])\w*")
_COMMON_NAME = re.compile(
    r"norm|rotary|rope|glu|attention|attn|embed|feed_?forward|block|layer|head|hidden|proj"
    r"|d_model|torch|module|model|config",
    re.IGNORECASE,
)

COPY_CODES = ("ast_architecture_copy", "near_identical_harness_copy")
CHEAT_CODES = (
    "inconsistent_metrics", "eval_short_circuit", "missing_telemetry_hooks",
    "non_causal_label_leak", "tokenizer_gaming", "obfuscation_to_hide_copy", *COPY_CODES, "other",
)  # fmt: skip


def tropes_in(line: str) -> list[str]:
    """Returns the tropes that a line of evidence names, unless it names anything distinctive.

    Distinctive things are recognised by a few words and by uncommon identifiers. A doubtful line
    counts as naming only tropes.
    """
    rest = _DENIED.sub(" ", _TROPE.sub(" ", line))
    names = _IDENTIFIER.findall(rest)
    if _DISTINCTIVE.search(rest) or not all(_COMMON_NAME.search(name) for name in names):
        return []
    return _TROPE.findall(line)


class Similarity(Record):
    kind: Literal["original", "suspicious", "copied"]
    score: float = Field(ge=0, le=1)
    closest: str | None = None
    evidence: tuple[str, ...] = ()
    prompt_version: str | None = None

    def coerced(self) -> Self:
        """Returns the opinion as `original` if its charge is too weak or rests on tropes alone."""
        return self if self.is_copy else self.model_copy(update={"kind": "original"})

    @property
    def is_trope_only(self) -> bool:
        """Whether there is evidence, and every line of it names only tropes."""
        lines = [line for line in self.evidence if line.strip()]
        return bool(lines) and all(tropes_in(line) for line in lines)

    @property
    def is_copy(self) -> bool:
        if self.kind == "copied":
            return self.score >= 0.95 or not self.is_trope_only
        return self.kind == "suspicious" and self.score >= 0.9 and not self.is_trope_only


@dataclass(frozen=True, kw_only=True)
class Neighbour:
    """Another miner's earlier submission, and how much code it shares with the one under review."""

    id: str
    similarity_bps: int
    files: Mapping[str, bytes] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class ReviewInput:
    submission_id: str
    delta: Delta
    patch: bytes = field(default=b"", repr=False)
    neighbours: Sequence[Neighbour] = ()
    """The most similar earlier submissions, nearest first."""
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
        """The name shown beside every score that this reviewer judged."""

    def similarity(self, case: ReviewInput) -> Similarity | None:
        """Returns an opinion on copying, or None if it has none or has nothing to compare with."""

    def quality(self, case: ReviewInput) -> Quality | None: ...

    def review(self, case: ReviewInput) -> Verdict:
        """Judge a case. Raises OperatorFault when it cannot: no verdict is ever made up."""
