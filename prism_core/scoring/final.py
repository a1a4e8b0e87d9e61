"""The score that a finished run is paid on."""

from collections.abc import Collection
from typing import Literal

from prism_core.outcome import NoScore, Outcome, Reason, Score
from prism_core.review import Verdict
from prism_core.scoring.lattices import g2_lattice
from prism_core.submission import Json

ScoringMode = Literal["benchmarks"]
SCORING_VERSIONS: dict[ScoringMode, int] = {"benchmarks": 4}


def final_score(metrics: Json, verdict: Verdict | None, *, required: Collection[str]) -> Outcome:
    """`required` names the metrics that must be there: leaving a hard task out would pay."""
    if verdict is None:
        return NoScore(Reason.CHALLENGE_INTERNAL)
    if not verdict.is_clean:
        return Score(0)
    if any(key not in metrics["battery"]["metrics"] for key in required):
        return NoScore(Reason.CHALLENGE_INTERNAL)
    return Score(g2_lattice(metrics))
