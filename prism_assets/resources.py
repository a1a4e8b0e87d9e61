"""The systems that assets and sensors use, each as a resource that the Dagster UI lists.

They are set up by the `PRISM_*` and `BASE_*` variables and have no Dagster config, so no secret
can reach Dagster's storage. A resource is opened only for a run or a tick that asks for it.
"""

import functools
import os
from collections.abc import Callable, Sequence

import dagster as dg

from prism_core.review import Reviewer
from prism_resources.chain import Chain
from prism_resources.compute import Compute
from prism_resources.compute.backends import Backends
from prism_resources.deployment import Deployment
from prism_resources.gateway import Gateway
from prism_resources.lake import Lake
from prism_resources.platform import Platform
from prism_resources.publishers import Publisher
from prism_resources.settings import load_settings
from prism_resources.store import Store
from prism_services.foundations.terms import require_same_terms

DeploymentParam = dg.ResourceParam[Deployment]
StoreParam = dg.ResourceParam[Store]
LakeParam = dg.ResourceParam[Lake]
ComputeParam = dg.ResourceParam[Backends]
AuditComputeParam = dg.ResourceParam[Compute]
ChainParam = dg.ResourceParam[Chain]
GatewayParam = dg.ResourceParam[Gateway | None]
ReviewerParam = dg.ResourceParam[Reviewer]
PublishersParam = dg.ResourceParam[Sequence[Publisher]]

DESCRIPTIONS = {
    "deployment": "The settings, and what PRISM_HOME holds: the pin, corpus, packs and keys.",
    "store": "Submissions, runs, scores and epochs, in SQLite or at BASE_DATABASE_URL.",
    "lake": "The analysts' Parquet files and DuckDB database.",
    "compute": "The pods that train and examine submissions, on the backends of PRISM_COMPUTE.",
    "audit_compute": "The operator's own compute, which verifies claims: PRISM_AUDIT_COMPUTE.",
    "chain": "The subnet at BASE_CHAIN_ENDPOINT, or the dev profile's local chain.",
    "gateway": "Takes the signed leaves, at BASE_CHALLENGE_GATEWAY_ENDPOINT if that is set.",
    "reviewer": "The model at PRISM_OPENROUTER_URL or, without a key, the offline rules.",
    "publishers": "GitHub and the Hugging Face Hub, where each has a token.",
}


def resources_of(platform: Platform | None = None) -> dict[str, dg.ResourceDefinition]:
    """Returns the resources of this platform or, by default, of the one that the settings give."""

    def opener(name: str) -> Callable[[dg.InitResourceContext], object]:
        def open_resource(_: dg.InitResourceContext) -> object:
            whole = platform or _from_settings(frozenset(os.environ.items()))
            return whole if name == "deployment" else getattr(whole, name)

        return open_resource

    return {
        name: dg.ResourceDefinition(opener(name), description=description)
        for name, description in DESCRIPTIONS.items()
    }


@functools.lru_cache(maxsize=1)
def _from_settings(environment: frozenset[tuple[str, str]]) -> Platform:
    """Kept until `environment` changes, as opening the store costs more than a sensor's tick."""
    platform = Platform(load_settings())
    require_same_terms(platform, rule_too=False)  # a rescoring is what changes the rule
    return platform
