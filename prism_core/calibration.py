"""Makes an anchor set from reference runs. The same inputs give the same bytes."""

import json
import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from prism_core.errors import PrismError
from prism_core.recipe import Recipe
from prism_core.scoring.anchors import SCORED_GROUPS, AnchorSet
from prism_core.scoring.norms import Accuracy, BpbLogRatio, Norm, StabilityBounded
from prism_core.submission import Json

LOSS_HEADROOM = 1.5
"""A loss scale starts at least this many times above the references' mean."""
DIGITS = 6


def calibrate(
    base: AnchorSet,
    references: Mapping[str, Json],
    *,
    version: int,
    recipe: Recipe,
    censored_at: Mapping[str, float],
    max_half_width: float | None = None,
) -> AnchorSet:
    """Returns `base` with its scales placed by the reference runs. Metrics and weights are kept.

    `references` holds each run's METRICS_JSON by its id. `censored_at` holds the value given to a
    run that could not be measured, for the losses on which that value is plausible. No scale starts
    above it, or not being measured would earn something.
    """
    if not references:
        raise PrismError("calibration needs at least one reference run")
    batteries = {id: references[id]["battery"] for id in sorted(references)}
    document = base.model_dump(mode="json")
    kept = []
    for group in SCORED_GROUPS:
        for key, norm in base.groups[group].metrics.items():
            numbers = _numbers(norm, key, batteries, censored_at.get(key, math.inf))
            kept += [key] if numbers is None else []
            for name, value in (numbers or {}).items():
                document["groups"][group]["metrics"][key][name] = float(f"{value:.{DIGITS}g}")
    document["gates"] |= {
        "min_params": recipe.min_params,
        "max_params": recipe.max_params,
        "max_wall_s": recipe.train_hours_cap * 3600,
        "max_flops": recipe.train_flops_cap,
        "min_spend_fraction": recipe.min_spend_fraction,
        "ci_half_width_delta": max_half_width or base.gates.ci_half_width_delta,
    }
    document |= {"version": version, "status": "calibrated"}
    document["calibration"] = {
        "competition_id": recipe.competition_id,
        "base": {"version": base.version, "sha256": base.sha256},
        "references": list(batteries),
        "kept_from_base": kept,
    }
    return AnchorSet.parse(f"{json.dumps(document, indent=2)}\n".encode())


def _numbers(
    norm: Norm, key: str, batteries: Mapping[str, Json], ceiling: float
) -> dict[str, float] | None:
    """Returns the norm's new numbers, or None if the references give nothing to place it by."""
    for id, battery in batteries.items():
        if key not in battery["metrics"]:
            raise PrismError(f"reference {id} has no {key}: it must sit the whole battery")
    if isinstance(norm, StabilityBounded):
        return {}
    if isinstance(norm, Accuracy):
        chances = [each["chance"][key] for each in batteries.values() if key in each["chance"]]
        return {"chance": fmean(chances)} if chances else None

    mean = _measured_mean([battery["metrics"][key] for battery in batteries.values()])
    if mean is None or mean >= ceiling:
        return None
    # Halfway between `zero` and `mean² / zero` on a log scale lies the mean.
    if isinstance(norm, BpbLogRatio):
        zero = min(max(norm.chance, LOSS_HEADROOM * mean), ceiling)
        return {"chance": zero, "reference": mean**2 / zero}
    zero = min(mean * math.sqrt(norm.reference / norm.cap), ceiling)
    return {"reference": zero, "cap": mean**2 / zero}


def _measured_mean(metrics: Sequence[Json]) -> float | None:
    """Averages the values, leaving out censored ones and zeros, which fit no log scale."""
    values = [m["value"] for m in metrics if not m.get("censored") and 0 < m["value"] < math.inf]
    return fmean(values) if values else None
