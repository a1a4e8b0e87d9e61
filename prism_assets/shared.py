"""The types that every asset uses, and the two shapes of a check's result."""

from collections.abc import Iterator
from typing import Any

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


def checked(
    name: str, passed: bool, *, advice: str, warns: bool = False, **metadata: Any
) -> dg.AssetCheckResult:
    """`advice` says what to do, and is shown if the check fails."""
    return dg.AssetCheckResult(
        check_name=name,
        passed=passed,
        severity=dg.AssetCheckSeverity.WARN if warns else dg.AssetCheckSeverity.ERROR,
        description=None if passed else advice,
        metadata=metadata,
    )
