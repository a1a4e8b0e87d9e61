"""Keeps the foundations' assets up to date with the store."""

from collections.abc import Iterator

import dagster as dg

from prism_assets.attempts import Attempts
from prism_assets.foundations import jobs
from prism_assets.shared import PlatformParam
from prism_services.epochs import current_round


@dg.sensor(
    jobs=[jobs.open_round, jobs.build_pack],
    minimum_interval_seconds=30,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Materialises each new round, and the pack in use if it is private or embedded.",
)
def rounds(context: dg.SensorEvaluationContext, platform: PlatformParam) -> Iterator[dg.RunRequest]:
    number, settings = current_round(platform).number, platform.settings
    wanted: list[tuple[str, str, str | None]] = [(f"round/{number}", jobs.open_round.name, None)]
    if settings.tier == "public_dev":
        wanted.append(("pack/public_dev", jobs.build_pack.name, "public_dev"))
    elif settings.tier == "private" and settings.eval_assets_dir is None:
        wanted.append((f"pack/private/{number}", jobs.build_pack.name, "private"))
    for work, job_name, partition_key in wanted:
        attempts = Attempts.of(context.instance, work)
        if not attempts.succeeded and (request := attempts.next_request(job_name, partition_key)):
            yield request
