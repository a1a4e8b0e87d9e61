"""Each function of `vectors/emission.json`, from a case's input to a result in its encoding."""

from collections.abc import Callable, Mapping
from typing import Any

from prism_core.emission import ScoreRow, emit_epoch
from prism_core.emission.crown import judge_rerun, rerun_draw
from prism_core.emission.paired import NoVerdict, PairedSeries, paired_test
from prism_core.emission.shares import (
    AxisScore,
    Challenge,
    share_leaves,
    sig_plan,
    tenure_multiplier_bps,
)
from prism_core.outcome import NoScore, Outcome, Reason, Score

Json = dict[str, Any]

_STATISTICS = (
    "displaces",
    "mean_gap",
    "n_decided",
    "n_paired",
    "n_wins",
    "win_rate_bps",
    "win_rate_lcb_bps",
)


def _outcome(fields: Json) -> Outcome:
    return Score(fields["score"]) if "score" in fields else NoScore(Reason(fields["no_score"]))


def _encoded(leaves: Mapping[str, Outcome]) -> Json:
    return {
        hotkey: {"score": leaf.value} if isinstance(leaf, Score) else {"no_score": int(leaf.reason)}
        for hotkey, leaf in leaves.items()
    }


def _emission_leaves(case: Json) -> Json:
    """The cases have no metagraph: everyone is registered, and an idle owner has no leaf."""
    rows = [
        ScoreRow(row["hotkey"], _outcome(row), row["weight_eligible"], row["arch_id"])
        for row in case["rows"]
    ]
    miners = {row.hotkey for row in rows}
    members = sorted(miners | set(case["arch_owners"].values()))
    outcomes = emit_epoch(
        rows,
        {hotkey: uid for uid, hotkey in enumerate(members, start=1)},
        mode=case["mode"],
        owner_bps=case["owner_bps"],
        arch_owners=case["arch_owners"],
        previous=None,
        now_ms=0,
    ).outcomes
    return _encoded({k: v for k, v in outcomes.items() if k in miners or isinstance(v, Score)})


def _sig_plan(case: Json) -> Json:
    credits = {hotkey: _outcome(fields) for hotkey, fields in case["credits"].items()}
    plan = sig_plan(
        credits,
        incumbent=case["incumbent"],
        tenure_days=case["tenure_days"],
        challenger=case["challenger"] and Challenge(**case["challenger"]),
        axis_scores=[
            AxisScore(each["axis"], each["hotkey"], float(each["value"]), each["gates_ok"])
            for each in case["axis_scores"]
        ],
        previous_bps=case["previous_bps"],
        contamination_checked=case["contamination_checked"],
    )
    return {
        "burn_bps": plan.burn_bps,
        "champion": plan.champion,
        "displaced": plan.displaced,
        "leaves": _encoded(share_leaves(credits, plan.shares_bps)),
        "shares_bps": plan.shares_bps,
    }


def _paired_test(case: Json) -> Json:
    champion, challenger = (
        PairedSeries(case["slice_id"], {item: float(value) for item, value in case[side].items()})
        for side in ("champion", "challenger")
    )
    result = paired_test(champion, challenger, lower_is_better=case["direction"] == "lower_better")
    if isinstance(result, NoVerdict):
        return {"refusal": result.value}
    return {name: getattr(result, name) for name in _STATISTICS}


FUNCTIONS: dict[str, Callable[[Json], Any]] = {
    "emission_leaves": _emission_leaves,
    "sig_plan": _sig_plan,
    "paired_test": _paired_test,
    "tenure_multiplier_bps": lambda case: tenure_multiplier_bps(case["tenure_days"]),
    "audit_draw": lambda case: rerun_draw(**case)._asdict(),
    "judge_rerun": lambda case: judge_rerun(
        float(case["prior"]), float(case["remeasured"]), float(case["se_paired"])
    ),
}
