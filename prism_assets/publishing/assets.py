"""The published top model."""

import dagster as dg

from prism_assets.shared import MaybeResult, PlatformParam
from prism_assets.submissions.assets import score
from prism_services.publishing.top_model import publish_top_model


@dg.asset(
    group_name="publishing", deps=[score], kinds={"github", "huggingface"}, output_required=False
)
def top_model(platform: PlatformParam) -> MaybeResult:
    """The best eligible model, on each target that has a token. Repeating it sends nothing."""
    if published := publish_top_model(platform):
        yield dg.MaterializeResult(
            metadata={
                each.target: {"submission": each.submission_id, "score": each.score, **each.detail}
                for each in published
            }
        )
