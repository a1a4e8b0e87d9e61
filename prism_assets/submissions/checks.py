"""Warnings for the operator. They change no score."""

import dagster as dg

from prism_assets.shared import checked
from prism_core.submission import Json

RUN_METRICS = [
    dg.AssetCheckSpec(
        "beats_unigram",
        asset="run_metrics",
        description="On held-out text the model does better than token frequencies alone.",
    ),
    dg.AssetCheckSpec(
        "all_answered",
        asset="run_metrics",
        description="The model answered every request. One that it did not is graded as wrong.",
    ),
]


def check_metrics(metrics: Json) -> list[dg.AssetCheckResult]:
    model, unigram = metrics["bits_per_byte"], metrics["unigram_bits_per_byte"]
    unanswered = metrics["battery"]["unanswered"]
    return [
        checked(
            "beats_unigram",
            unigram is not None and model < unigram,
            advice="The model learnt next to nothing. If other runs fail this too, check the "
            "corpus and the recipe's caps; if not, nothing needs doing.",
            warns=True,
            bits_per_byte=model,
            unigram=unigram,
        ),
        checked(
            "all_answered",
            unanswered == 0,
            advice="Read exam.log in the run's evidence. If many runs are cut short, raise "
            "PRISM_EVAL_BATTERY_BUDGET_S.",
            warns=True,
            unanswered=unanswered,
        ),
    ]
