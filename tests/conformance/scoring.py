"""The functions of `vectors/scoring.json`, each from a case's input to its encoded result."""

from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter

from prism_core.scoring.anchors import builtin_anchor_sets
from prism_core.scoring.bootstrap import bootstrap_seed
from prism_core.scoring.composite import composite
from prism_core.scoring.gates import weight_eligible
from prism_core.scoring.lattices import g2_lattice, loss_lattice
from prism_core.scoring.norms import Norm, normalize

NORM = TypeAdapter(Norm)


def decoded(node: Any) -> Any:
    """JSON has no number for what is not finite, so the vectors spell those out."""
    if isinstance(node, dict):
        return {key: decoded(value) for key, value in node.items()}
    if isinstance(node, list):
        return [decoded(value) for value in node]
    return float(node) if node in ("NaN", "Infinity", "-Infinity") else node


def _composite(case: Any) -> Any:
    anchors = builtin_anchor_sets()[case["anchor_version"]]
    result = composite(decoded(case["metrics"]), anchors, case["submission_id"])
    return result and result.model_dump(mode="json", exclude={"prereg_hash"})


FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "g2_lattice": lambda case: g2_lattice(decoded(case["metrics"])),
    "bpb_lattice": lambda case: loss_lattice(float(case["bpb"])),
    "weight_eligible": lambda case: weight_eligible(case["metrics"]),
    "normalize": lambda case: normalize(NORM.validate_python(case["norm"]), float(case["x"])),
    "bootstrap_seed": lambda case: str(bootstrap_seed(case["submission_id"])),
    "composite": _composite,
}
