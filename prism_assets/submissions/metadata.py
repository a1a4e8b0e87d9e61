"""What the operator sees of a submission's steps."""

import dagster as dg

from prism_assets.display import plot, table
from prism_core.review import Verdict
from prism_core.submission import Event, Json

FIGURES = ("bits_per_byte", "n_params", "tokens_seen", "wall_clock_seconds", "eval_tier")


def of_verdict(verdict: Verdict) -> Json:
    return {
        **verdict.model_dump(include={"verdict", "reviewer", "nearest_id", "similarity_bps"}),
        "cheat_codes": ", ".join(verdict.cheat_codes),
        "rationale": dg.MetadataValue.text(verdict.rationale),
    }


def of_metrics(metrics: Json) -> Json:
    """Each figure is also an entry of its own, which the UI plots across submissions."""
    graded, chance = metrics["battery"]["metrics"], metrics["battery"]["chance"]
    rows = (
        (key, each["value"], chance.get(key), len(each["clusters"]), each.get("censored"))
        for key, each in graded.items()
    )
    shown: Json = {"battery": table(("metric", "value", "chance", "items", "censored"), rows)}
    reported = metrics["telemetry"]["loss_series"]
    if losses := [(each["step"], each["loss"]) for each in reported if each["loss"] is not None]:
        shown["loss, self-reported"] = plot(losses, x="step", y="loss")
    if curve := [(p["bytes_seen"], p["probe_bits_per_byte"]) for p in metrics["probe_curve"]]:
        shown["learning curve"] = plot(curve, x="bytes trained on", y="held-out bits per byte")
    shown |= {key: metrics[key] for key in (*FIGURES, "replay_digest")}
    return shown | {key: each["value"] for key, each in graded.items()}


def timeline(events: list[Event]) -> dg.TableMetadataValue:
    rows = (
        (event.stage.value, round((event.at_ms - events[0].at_ms) / 1000), _note(event))
        for event in events
    )
    return table(("stage", "seconds after intake", "note"), rows)


def _note(event: Event) -> str:
    detail = event.detail or {}
    return str(detail.get("note") or detail.get("error") or detail.get("pod_id") or "")[:300]
