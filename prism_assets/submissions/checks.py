"""Warnings for the operator. They change no score."""

import dagster as dg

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
        dg.AssetCheckResult(
            check_name="beats_unigram",
            passed=unigram is not None and model < unigram,
            severity=dg.AssetCheckSeverity.WARN,
            metadata={"bits_per_byte": model, "unigram": unigram},
        ),
        dg.AssetCheckResult(
            check_name="all_answered",
            passed=unanswered == 0,
            severity=dg.AssetCheckSeverity.WARN,
            metadata={"unanswered": unanswered},
        ),
    ]
