"""A reviewer's view of how much a submission owes to an earlier one, and when that zeroes it."""

import re
from typing import Literal, Self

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


def tropes_in(line: str) -> list[str]:
    """The standard parts that a line names, or none if it also names something distinctive.

    That is told by a few words and by uncommon identifiers. In doubt, the line is excused.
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
        """A charge that is too weak, or rests on standard parts alone, reads as original."""
        return self if self.is_copy else self.model_copy(update={"kind": "original"})

    @property
    def is_trope_only(self) -> bool:
        """A reviewer that gave no evidence has not shown that it was misled by tropes."""
        lines = [line for line in self.evidence if line.strip()]
        return bool(lines) and all(tropes_in(line) for line in lines)

    @property
    def is_copy(self) -> bool:
        if self.kind == "copied":
            return self.score >= 0.95 or not self.is_trope_only
        return self.kind == "suspicious" and self.score >= 0.9 and not self.is_trope_only
