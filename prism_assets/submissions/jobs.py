"""Three short jobs carry a submission through. None waits for a pod."""

import dagster as dg

from prism_assets.submissions import assets
from prism_services.runs.schedule import Step

start = dg.define_asset_job(
    "start_submission",
    selection=[assets.submission, assets.screening, assets.pod_run],
    tags={"prism/step": "start"},
    description="Screen a submission and start its training.",
)
stage_exam = dg.define_asset_job(
    "stage_exam",
    selection=[assets.checkpoint],
    tags={"prism/step": "stage_exam", "dagster/priority": 1},
    description="Park the trained weights, and send the exam.",
)
finish = dg.define_asset_job(
    "finish_submission",
    selection=[assets.measurement, assets.run_metrics, assets.review, assets.score],
    tags={"prism/step": "finish", "dagster/priority": 2},
    description="Harvest a run, release its pod, then grade, review and score it.",
)
JOB_NAMES: dict[Step, str] = {
    "start": start.name,
    "stage_exam": stage_exam.name,
    "finish": finish.name,
}
