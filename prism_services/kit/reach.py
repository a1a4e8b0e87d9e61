"""Estimates from a preflight's first step how much of the FLOPs budget an entry would reach."""

import math
from dataclasses import dataclass
from typing import Literal

from harness.examiner.train.preflight import Preflight
from prism_core.recipe import LIVE, Profile, Recipe
from prism_services.operations.projection import steps_within_caps

Basis = Literal["measured", "assumed"]
ON_CPU = " That was on a CPU, where the reference models use smaller batches. Yours may too."


@dataclass(frozen=True, kw_only=True)
class Reach:
    recipe: Profile
    basis: Basis
    """Whether the preflight ran under this recipe."""
    spend_fraction: float
    binding_cap: Literal["steps", "flops"]
    steps: int
    tokens_per_draw: float
    flops_per_token: float
    rows_needed: int
    """The smallest draw, in rows of the recipe's length, that spends all the FLOPs."""
    summary: str


def estimate_reach(found: Preflight, recipe: Recipe) -> list[Reach]:
    """Returns the estimate for the preflight's recipe and, if that is dev's, one for live too."""
    if found.trained is None or not (budget := found.trained.report.budget).tokens_seen:
        return []
    tokens = budget.tokens_seen / budget.steps
    passes = max(1, (budget.tokens_passed or 0) / budget.tokens_seen)
    if (cost := (budget.flops_per_token - unread_discount(found, recipe)) * passes) <= 0:
        return []
    same = f"if every batch is like the preflight's: {tokens:,.0f} tokens at {cost:.3g} FLOPs each."
    if recipe.automodel_pin_id == LIVE.automodel_pin_id:
        same += "" if found.trained.report.gpu_type else ON_CPU
        same += " The time limit may come first: `run --live` measures that."
        return [_reach("live", "measured", recipe, tokens, cost, same)]
    rows = round(tokens / found.trained.row_length)
    rows = LIVE.batch_size if rows == recipe.batch_size else rows  # it kept the recipe's batch
    guess = (
        f"if it draws {rows:,} rows of {LIVE.seq_len} tokens for a model at the parameter cap. "
        "That guess is wrong for code that sizes its batch from the budget, as the references do."
    )
    return [
        _reach("dev", "measured", recipe, tokens, cost, same),
        _reach("live", "assumed", LIVE, rows * LIVE.seq_len, 6.0 * LIVE.max_params, guess),
    ]


def unread_discount(found: Preflight, recipe: Recipe) -> float:
    """Returns the FLOPs a token that a real run is let off, for tables that are only looked up."""
    if found.trained is None:
        return 0.0
    report, unread = found.trained.report, min(found.unread_elements, recipe.max_params // 2)
    floor = min(report.flops.floor, 6.0 * (report.n_params - unread))
    return report.flops.charged - report.flops.model_copy(update={"floor": floor}).charged


def _reach(
    name: Profile, basis: Basis, recipe: Recipe, tokens: float, cost: float, condition: str
) -> Reach:
    share = tokens * cost / recipe.train_flops_cap
    steps = steps_within_caps(recipe, share)
    by_steps = steps == recipe.max_train_steps
    needed = math.ceil(recipe.train_flops_cap / recipe.max_train_steps / cost / recipe.seq_len)
    summary = (
        f"about {steps * share:.1%} of the FLOPs, when the {'step' if by_steps else 'FLOPs'} cap "
        f"ends training at step {int(steps):,}, {condition}"
    )
    advice = f" Batches of {needed:,} rows of {recipe.seq_len} tokens would spend all the FLOPs."
    return Reach(
        recipe=name,
        basis=basis,
        spend_fraction=steps * share,
        binding_cap="steps" if by_steps else "flops",
        steps=int(steps),
        tokens_per_draw=tokens,
        flops_per_token=cost,
        rows_needed=needed,
        summary=summary + advice if by_steps else summary,
    )
