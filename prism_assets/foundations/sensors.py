"""Keeps the foundations' assets up to date with the store."""

from collections.abc import Iterator

import dagster as dg

from prism_assets.foundations import jobs
from prism_assets.shared import PlatformParam
from prism_services.epochs import current_round


@dg.sensor(
    jobs=[jobs.open_round, jobs.build_pack],
    minimum_interval_seconds=30,
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def rounds(platform: PlatformParam) -> Iterator[dg.RunRequest]:
    """Materialises each new round, and the embedded pack where that is the tier in use."""
    number = current_round(platform).number
    yield dg.RunRequest(job_name=jobs.open_round.name, run_key=f"round/{number}")
    if platform.settings.tier == "public_dev":
        yield dg.RunRequest(
            job_name=jobs.build_pack.name, run_key="pack", partition_key="public_dev"
        )
