"""Checks the gates that a run must pass to earn a composite. Meeting a bound exactly passes."""

from collections.abc import Collection, Iterator, Mapping

from prism_core.scoring.anchors import SCORED_GROUPS, AnchorSet, Gates
from prism_core.scoring.readings import member, number
from prism_core.submission import Json

WALL_OVERSHOOT_S = 120.0
"""The wall cap is noticed between steps, so a run that it ends is always a little over. This is
the grace that the live recipe gives that last step."""


def missing(present: Collection[str], anchors: AnchorSet) -> Iterator[Json]:
    """Yields each absent metric and group. Leaving out a poor metric would raise a group's mean."""
    for name in SCORED_GROUPS:
        declared = anchors.groups[name].metrics
        absent = [key for key in sorted(declared) if key not in present]
        yield from ({"gate": "missing_metric", "key": key} for key in absent)
        if len(absent) == len(declared):
            yield {"gate": "missing_group", "group": name}


def unstable(g8: float, gates: Gates) -> Iterator[Json]:
    if g8 < gates.g8_min:
        yield {"gate": "g8_below_floor", "g": g8, "floor": gates.g8_min}


def outside_budget(metrics_json: Mapping[str, object], gates: Gates) -> Iterator[Json]:
    stated = metrics_json.get("n_params")
    params = stated if type(stated) is int else number(stated) or 0
    if params > gates.max_params:
        yield {"gate": "params_over_budget", "params": params, "max": gates.max_params}
    if not params >= gates.min_params:
        yield {"gate": "params_under_budget", "params": params, "min": gates.min_params}

    ended_by = member(metrics_json, "budget", "binding_cap")
    wall_s = number(metrics_json.get("wall_clock_seconds")) or 0.0
    if not wall_s <= gates.max_wall_s + (WALL_OVERSHOOT_S if ended_by == "wall" else 0):
        yield {"gate": "wall_clock_over_budget", "wall_s": wall_s, "max_s": gates.max_wall_s}

    if gates.max_flops is None:
        return
    flops = number(member(metrics_json, "budget", "flops_attested")) or 0.0
    fraction = gates.min_spend_fraction
    floor = gates.max_flops * fraction
    if metrics_json.get("tokens_seen_source") != "train_stream" or not flops > 0:
        yield {"gate": "flops_unattested"}  # or training around the meter would lift both bounds
    if flops > gates.max_flops:
        yield {"gate": "flops_over_budget", "flops": flops, "max": gates.max_flops}
    if flops < floor and ended_by not in ("flops", "wall", "steps"):
        yield {"gate": "spend_below_floor", "flops": flops, "floor": floor, "fraction": fraction}


def too_noisy(intervals: Mapping[str, tuple[float, float]], gates: Gates) -> Iterator[Json]:
    for name, (low, high) in intervals.items():
        if (half_width := (high - low) / 2) > gates.ci_half_width_delta:
            figures = {"half_width": half_width, "delta": gates.ci_half_width_delta}
            yield {"gate": "ci_half_width_too_wide", "group": name, **figures}


def weight_eligible(metrics: Mapping[str, object]) -> bool:
    """Returns whether a document names this competition, as the conformance vectors define it.

    Emission does not ask this: it goes by the stamps of intake, which no pod can write.
    """
    return _names_competition(metrics) or _names_competition(metrics.get("pod_manifest"))


def _names_competition(stamps: object) -> bool:
    def text(key: str) -> str:
        value = member(stamps, key)
        return value.strip() if isinstance(value, str) else ""

    generation = member(stamps, "scoring_generation")
    return (
        text("recipe").split(".")[:2] == ["2", "1"]
        or text("competition_id") == "prism-v2.1"
        or text("scoring_generation") == "21"
        or (isinstance(generation, int) and generation == 21)
    )
