"""The record of a comparison of two entries. `compare.py` fills it in; this needs no extra."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from prism_core.submission import Json
from prism_services.kit.check import KitReport
from prism_services.kit.verdict import Difference


@dataclass(frozen=True, kw_only=True)
class Side:
    """What one run of a pair measured."""

    bits_per_byte: float
    steps: int
    tokens_seen: int
    spend_fraction: float
    binding_cap: str
    wall_s: float


@dataclass(frozen=True)
class Pair:
    seed: int
    a: Side
    b: Side

    @property
    def losses(self) -> tuple[float, float]:
        return self.a.bits_per_byte, self.b.bits_per_byte


@dataclass
class Comparison:
    names: tuple[str, str]
    seeds_asked: int
    reports: dict[str, KitReport] = field(
        default_factory=lambda: {"A": KitReport(), "B": KitReport()}
    )
    common: KitReport = field(default_factory=KitReport)
    """What concerns neither entry alone, such as the corpus."""
    size: Json | None = None
    pairs: list[Pair] = field(default_factory=list)
    difference: Difference | None = None
    folder: Path | None = None
    plot: Path | None = None

    @property
    def status(self) -> str:
        """The first fault's status, or else `passed`, or `unfinished` while pairs are to come."""
        statuses = (each.status for each in (*self.reports.values(), self.common))
        done = "passed" if len(self.pairs) == self.seeds_asked else "unfinished"
        return next((status for status in statuses if status != "passed"), done)

    def notes(self, kind: str) -> list[str]:
        """Returns the `reasons` or the `warnings`, each once, under its entry's letter."""
        own = [f"{name}: {x}" for name, each in self.reports.items() for x in getattr(each, kind)]
        return [*dict.fromkeys([*own, *getattr(self.common, kind)])]

    def to_json(self) -> Json:
        difference = self.difference
        return {
            "status": self.status,
            "verdict": difference and difference.verdict,
            "explanation": difference and difference.explanation,
            "bits_per_byte": difference and {"a": difference.mean_a, "b": difference.mean_b},
            "difference": difference and difference.mean,
            "interval": difference and difference.interval,
            "better": difference and {"worse": "a", "better": "b"}.get(difference.verdict),
            "margin": difference and difference.margin,
            "seeds_needed": difference and difference.seeds_needed,
            "pairs": [dataclasses.asdict(pair) for pair in self.pairs],
            **{
                label.lower(): {
                    "zip": name,
                    "submission_id": each.submission_id,
                    "n_params": each.n_params,
                }
                for (label, each), name in zip(self.reports.items(), self.names, strict=True)
            },
            "size": self.size,
            "seeds_asked": self.seeds_asked,
            "reasons": self.notes("reasons"),
            "warnings": self.notes("warnings"),
            "folder": self.folder,
            "plot": self.plot,
        }
