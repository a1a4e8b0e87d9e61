"""What a reviewer is shown, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, Self

from prism_core.record import Record
from prism_core.submission import Json


@dataclass(frozen=True, kw_only=True)
class Case:
    submission_id: str
    files: Mapping[str, bytes]
    """Each file that the patch touched, as it is afterwards."""
    metrics: Json | None = None
    """The run's METRICS_JSON. None before the pod."""


class Finding(NamedTuple):
    code: str
    message: str


class Verdict(Record):
    verdict: Literal["clean", "suspicious", "cheat"]
    cheat_codes: tuple[str, ...] = ()
    rationale: str
    reviewer: str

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


class Reviewer(Protocol):
    @property
    def name(self) -> str:
        """Shown beside every score that this reviewer judged."""
        ...

    def review(self, case: Case) -> Verdict:
        """Judge a case. Raises OperatorFault when it cannot: no verdict is ever made up."""
        ...
