"""The clients as a Dagster resource. Only `prism_assets` imports this."""

import contextlib
import functools
import os
from collections.abc import Generator

import dagster as dg

from prism_resources.platform import Platform
from prism_resources.settings import load_settings
from prism_resources.store.keeping import keeping_lease

RUN_LEASE_S = 60


def run_lease(run_id: str) -> str:
    """The lease that a Dagster run holds for as long as its worker lives."""
    return f"dagster/{run_id}"


@functools.lru_cache(maxsize=1)
def _platform(environment: frozenset[tuple[str, str]]) -> Platform:
    """Kept until `environment` changes: opening the store costs more than a sensor's tick."""
    return Platform(load_settings())


class PlatformResource(dg.ConfigurableResource[Platform]):
    """Store, lake, pin, compute, chain and reviewer, set up by the `PRISM_*` and `BASE_*`
    variables. It has no config of its own, so no secret can reach Dagster's storage.
    """

    def create_resource(self, context: dg.InitResourceContext) -> Platform:
        return _platform(frozenset(os.environ.items()))

    @contextlib.contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Generator[Platform]:
        platform = self.create_resource(context)
        with contextlib.ExitStack() as stack:
            if context.run is not None:
                name = run_lease(context.run.run_id)
                stack.enter_context(keeping_lease(platform.store, name, seconds=RUN_LEASE_S))
            yield platform
