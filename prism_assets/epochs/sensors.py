"""The sensors that follow the chain and the champion."""

import dagster as dg

from prism_assets import partitions
from prism_assets.attempts import Attempts
from prism_assets.epochs import jobs
from prism_assets.shared import PlatformParam
from prism_services.audit.champion_rerun import due_rerun
from prism_services.emission.leaves import due_epoch
from prism_services.foundations.rounds import observe_chain


@dg.sensor(
    jobs=[jobs.emit],
    minimum_interval_seconds=1,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Emits each new epoch, and emits it again when a score arrives before it ends.",
)
def epochs(context: dg.SensorEvaluationContext, platform: PlatformParam) -> dg.SensorResult:
    tip = observe_chain(platform).epoch
    if (epoch := due_epoch(platform)) is None:
        return dg.SensorResult(skip_reason=f"Epoch {tip} is delivered, and no new score is due.")
    key = str(epoch.number)
    attempts = Attempts.of(context.instance, f"epoch/{key}/{epoch.delivered_revision}")
    if (request := attempts.next_request(jobs.emit.name, key)) is None:
        return dg.SensorResult(skip_reason=f"Epoch {key} is being emitted, or waits for a retry.")
    return dg.SensorResult(
        [request], dynamic_partitions_requests=[partitions.epochs.build_add_request([key])]
    )


@dg.sensor(
    jobs=[jobs.rerun],
    minimum_interval_seconds=30,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Under `sig`, has the champion examined again on each new slice.",
)
def champion(
    context: dg.SensorEvaluationContext, platform: PlatformParam
) -> dg.RunRequest | dg.SkipReason:
    if (step := due_rerun(platform)) is None:
        return dg.SkipReason("No re-run is due, or one is on its pod.")
    request = Attempts.of(context.instance, f"rerun/{step}").next_request(jobs.rerun.name, None)
    return request or dg.SkipReason("The step is under way, or waits for a retry.")
