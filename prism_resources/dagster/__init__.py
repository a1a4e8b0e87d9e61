"""The clients as a Dagster resource. Only `prism_assets` imports this."""

import dagster as dg

from prism_resources.platform import Platform
from prism_resources.settings import load_settings


class PlatformResource(dg.ConfigurableResource[Platform]):
    """Store, lake, pin, compute, chain and reviewer, set up by the `PRISM_*` and `BASE_*`
    variables. It has no config of its own, so no secret can reach Dagster's storage.
    """

    def create_resource(self, context: dg.InitResourceContext) -> Platform:
        return Platform(load_settings())
