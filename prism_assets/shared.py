"""Types that every asset uses."""

from collections.abc import Iterator

import dagster as dg

from prism_resources.platform import Platform

PlatformParam = dg.ResourceParam[Platform]
Result = dg.MaterializeResult[None]
MaybeResult = Iterator[Result]
"""For an asset that may have nothing to show yet, such as the pod run of a rejected patch."""
