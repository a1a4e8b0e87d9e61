"""One figure beside its baseline."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Comparison:
    work: str
    unit: str
    ours: float
    baseline: float
    against: str

    @property
    def ratio(self) -> float:
        return self.ours / self.baseline


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
