"""Keeps the foundations' assets up to date with the store."""

import dagster as dg

from prism_assets import partitions
from prism_assets.attempts import Attempts
from prism_assets.foundations import jobs
from prism_assets.shared import PlatformParam
from prism_services.foundations.rounds import current_round
from prism_services.foundations.rules import anchor_entries, version_in_use


@dg.sensor(
    jobs=[jobs.open_round, jobs.build_pack, jobs.show_anchors],
    minimum_interval_seconds=30,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description=(
        "Materialises each new round, the anchor set in use, "
        "and the pack in use if it is private or embedded."
    ),
)
def rounds(context: dg.SensorEvaluationContext, platform: PlatformParam) -> dg.SensorResult:
    number, settings = current_round(platform).number, platform.settings
    wanted: list[tuple[str, str, str | None]] = [(f"round/{number}", jobs.open_round.name, None)]
    if settings.tier == "public_dev":
        wanted.append(("pack/public_dev", jobs.build_pack.name, "public_dev"))
    elif settings.tier == "private" and settings.eval_assets_dir is None:
        wanted.append((f"pack/private/{number}", jobs.build_pack.name, "private"))
    with platform.store.read() as tx:
        statuses = {f"v{entry.version}": entry.status for entry in anchor_entries(tx)}
        in_use = f"v{version_in_use(settings, tx)}"
    if in_use in statuses:
        wanted.append((f"anchors/{in_use}/{statuses[in_use]}", jobs.show_anchors.name, in_use))

    requests = []
    for work, job_name, partition_key in wanted:
        attempts = Attempts.of(context.instance, work)
        if not attempts.succeeded and (request := attempts.next_request(job_name, partition_key)):
            requests.append(request)
    versions = partitions.anchor_versions
    known = versions.get_partition_keys(dynamic_partitions_store=context.instance)
    new = [key for key in statuses if key not in known]
    return dg.SensorResult(
        requests, dynamic_partitions_requests=[versions.build_add_request(new)] if new else []
    )
