"""The clients as a Dagster resource. Only `prism_assets` imports this."""

import contextlib
from collections.abc import Generator

import dagster as dg

from prism_resources.platform import Platform
from prism_resources.settings import load_settings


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
        with contextlib.closing(platform.store):
            yield platform
