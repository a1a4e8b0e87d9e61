"""The clients as a Dagster resource. Only `prism_assets` imports this."""

import contextlib
from collections.abc import Generator

import dagster as dg

from prism_resources.platform import Platform
from prism_resources.settings import load_settings
from prism_resources.store.keeping import keeping_lease

RUN_LEASE_S = 60


def run_lease(run_id: str) -> str:
    """The lease that a Dagster run holds for as long as its worker lives."""
    return f"dagster/{run_id}"


class PlatformResource(dg.ConfigurableResource[Platform]):
    """Store, lake, pin, compute, chain and reviewer, set up by the `PRISM_*` and `BASE_*`
    variables. It has no config of its own, so no secret can reach Dagster's storage.
    """

    def create_resource(self, context: dg.InitResourceContext) -> Platform:
        return Platform(load_settings())

    @contextlib.contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Generator[Platform]:
        """Every sensor tick opens the store anew, in a process that lives on."""
        platform = self.create_resource(context)
        with contextlib.closing(platform.store), contextlib.ExitStack() as stack:
            if context.run is not None:
                name = run_lease(context.run.run_id)
                stack.enter_context(keeping_lease(platform.store, name, seconds=RUN_LEASE_S))
            yield platform
