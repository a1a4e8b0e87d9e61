"""Connects a deployment to the outside systems that its settings name.

Only the commands, the API and Dagster's resources hold a `Platform`. They hand each service the
parts that it uses.
"""

from functools import cached_property, partial

from prism_core.offline_review import OfflineReviewer
from prism_core.review import Reviewer
from prism_resources.chain import Chain
from prism_resources.chain.local import LocalChain
from prism_resources.chain.subtensor import SubtensorChain
from prism_resources.compute import Compute
from prism_resources.compute.backends import Backends
from prism_resources.deployment import Deployment
from prism_resources.files import read_secret
from prism_resources.gateway import Gateway, Registry
from prism_resources.llm import LlmReviewer
from prism_resources.pin.public_patches import read_public_patches
from prism_resources.publishers import Publisher, configured_publishers


class Platform(Deployment):
    """Each client is made when it is first used, and none calls anything until it is asked."""

    def check(self) -> None:
        """Opens everything that a run depends on, so that a fault shows at start and not later."""
        self.pin.verify()
        read_public_patches(self.home, self.recipe)
        _ = self.store, self.signing_key, self.chain, self.gateway, self.corpus, self.registry
        self.check_reviewer_key()

    def check_reviewer_key(self) -> None:
        if self.settings.openrouter_api_key_file is not None:
            read_secret(self.settings.openrouter_api_key_file)

    @cached_property
    def chain(self) -> Chain:
        if (endpoint := self.settings.chain_endpoint) is not None:
            others = self.settings.chain_endpoints
            return SubtensorChain(endpoint, self.settings.netuid, others=others)
        return LocalChain(
            self.home.local_chain,
            owner=self.signing_key.hotkey,
            epoch_seconds=self.settings.dev_epoch_seconds,
            open_registration=self.settings.dev_open_registration,
        )

    @cached_property
    def gateway(self) -> Gateway | None:
        """The gateway's client, or None if leaves are sealed here and posted nowhere."""
        endpoint = self.settings.gateway_endpoint
        return None if endpoint is None or endpoint == "dry-run" else Gateway(endpoint)

    @cached_property
    def registry(self) -> Registry | None:
        """The client of the gateway's registry, or None if the operator registers by hand."""
        url, public_url = self.settings.gateway_register_url, self.settings.public_url
        if url is None or public_url is None:
            return None
        token_file = self.settings.gateway_register_token_file
        notes = self.home.provider_state("gateway")
        return Registry(url, public_url=public_url, token_file=token_file, notes=notes)

    @cached_property
    def reviewer(self) -> Reviewer:
        settings, floor = self.settings, self.recipe.min_plausible_bpb
        if settings.openrouter_api_key_file is None:
            return OfflineReviewer(min_plausible_bpb=floor)
        return LlmReviewer(
            url=settings.openrouter_url,
            read_key=partial(read_secret, settings.openrouter_api_key_file),
            model=settings.review_model,
            min_plausible_bpb=floor,
        )

    @cached_property
    def compute(self) -> Backends:
        return Backends(self)

    @cached_property
    def audit_compute(self) -> Compute:
        if self.settings.audit_backend != "lium":
            return self.compute.own_machine(self.settings.audit_backend, "audits")
        assert self.compute.operator_payer is not None  # the settings see to that
        return self.compute.rented(self.compute.operator_payer)

    @property
    def publishers(self) -> list[Publisher]:
        """The publishers, made afresh each time so that a token is replaced without a restart."""
        return configured_publishers(self.settings)
