"""A reviewer's view of how much a submission owes to an earlier one, and when that zeroes it."""

import re
from typing import Literal

from pydantic import Field

from prism_core.record import Record

_TROPES = (
    "rmsnorm", "layernorm", "layer norm(?:ali[sz]ation)?", "batchnorm", "groupnorm", "pre-norm",
    "post-norm", "rotary", "rope", "alibi", "positional embed(?:ding)?", "swiglu", "geglu",
    "feed[- ]forward", "gated residual", "parallel residual", "multi-?head attention",
    "grouped-query", "gqa", "mqa", "flash ?attention", "weight tying",
)  # fmt: skip
"""Parts that every modern model has. Sharing them is no sign of copying."""
_TROPE = re.compile(rf"\b(?:{'|'.join(_TROPES)})s?\b", re.IGNORECASE)  # "property" has no RoPE


class Similarity(Record):
    kind: Literal["original", "suspicious", "copied"]
    score: float = Field(ge=0, le=1)
    evidence: tuple[str, ...] = ()

    @property
    def is_trope_only(self) -> bool:
        """A reviewer that gave no evidence has not shown that it was misled by tropes."""
        lines = [line for line in self.evidence if line.strip()]
        return bool(lines) and all(_TROPE.search(line) for line in lines)

    @property
    def is_copy(self) -> bool:
        if self.kind == "copied":
            return self.score >= 0.95 or not self.is_trope_only
        return self.kind == "suspicious" and self.score >= 0.9 and not self.is_trope_only
