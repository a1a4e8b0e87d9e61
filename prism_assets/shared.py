"""Types that every asset uses."""

from collections.abc import Iterator

import dagster as dg

from prism_resources.platform import Platform

PlatformParam = dg.ResourceParam[Platform]
Result = dg.MaterializeResult[None]
MaybeResult = Iterator[Result | dg.AssetCheckResult]
"""For an asset that may have nothing to show yet, such as the pod run of a rejected patch."""


def nothing_to_check(check_name: str, why: str) -> dg.AssetCheckResult:
    """Dagster fails a step that leaves out a check, even if it leaves out the asset too."""
    return dg.AssetCheckResult(
        check_name=check_name, passed=False, severity=dg.AssetCheckSeverity.WARN, description=why
    )
