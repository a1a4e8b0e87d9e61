"""Keeps a partition for each rule."""

import dagster as dg

from prism_assets import partitions
from prism_assets.shared import PlatformParam
from prism_services.foundations.rules import rule_names


@dg.sensor(
    minimum_interval_seconds=30,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Adds a partition of `rescoring` for each rule. It launches nothing.",
)
def rules(context: dg.SensorEvaluationContext, platform: PlatformParam) -> dg.SensorResult:
    with platform.store.read() as tx:
        names = rule_names(tx)
    known = context.instance.get_dynamic_partitions(str(partitions.rules.name))
    if new := [name for name in names if name not in known]:
        return dg.SensorResult(
            dynamic_partitions_requests=[partitions.rules.build_add_request(new)]
        )
    return dg.SensorResult(skip_reason="Every rule has its partition.")
