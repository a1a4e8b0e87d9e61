"""The top model, as it is published on GitHub and the Hugging Face Hub."""

import dagster as dg

from prism_assets.attempts import Attempts, sensor
from prism_assets.defs.submissions import score
from prism_assets.display import MaybeResult
from prism_assets.resources import DeploymentParam, PublishersParam
from prism_services.publishing.top_model import due_changes, publish_top_model


@dg.asset(
    group_name="publishing",
    deps=[score],
    kinds={"github", "huggingface"},
    pool="top_model",
    output_required=False,
)
def top_model(deployment: DeploymentParam, publishers: PublishersParam) -> MaybeResult:
    """The best eligible model, on each target that has a token. Repeating it sends nothing."""
    if published := publish_top_model(deployment, publishers):
        yield dg.MaterializeResult(
            metadata={
                each.target: {"submission": each.submission_id, "score": each.score, **each.detail}
                for each in published
            }
        )


publish_job = dg.define_asset_job(
    "publish_top_model",
    [top_model],
    description="Bring GitHub and the Hub up to date with the best eligible model.",
)


@sensor(jobs=[publish_job], minimum_interval_seconds=60)
def new_best(
    context: dg.SensorEvaluationContext, deployment: DeploymentParam, publishers: PublishersParam
) -> dg.RunRequest | dg.SkipReason:
    """Publishes when a target does not show the best eligible model and its figures."""
    if not (changes := due_changes(deployment, publishers)):
        return dg.SkipReason("There is nothing to publish, or nowhere to publish it.")
    work = f"top_model/{changes[-1].submission_id[:12]}/{changes[-1].fingerprint[:12]}"
    request = Attempts.of(context.instance, work).next_request(publish_job.name)
    return request or dg.SkipReason("It is being published, or waits to be tried again.")


defs = dg.Definitions([top_model], jobs=[publish_job], sensors=[new_best])
