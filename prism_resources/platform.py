"""Every client that a service needs, made from the settings when first used."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

import eval_packs
from eval_packs.build.dev_corpus import write_dev_corpus
from harness.corpus import BadCorpus, cut_corpus
from harness.protocol.order import CorpusCut
from prism_core.errors import OperatorFault
from prism_core.offline_review import OfflineReviewer
from prism_core.payer import RENTED, Backend, LiumPayer, Payer
from prism_core.review import Reviewer
from prism_core.sr25519 import Keypair
from prism_core.submission import Run
from prism_resources.chain import Chain
from prism_resources.chain.local import LocalChain
from prism_resources.chain.subtensor import SubtensorChain
from prism_resources.compute import Compute
from prism_resources.compute.local import LocalCompute
from prism_resources.files import atomic_path, read_secret
from prism_resources.gateway import Gateway, Registry
from prism_resources.llm import LlmReviewer
from prism_resources.pin import Pin, stage_dev_pin
from prism_resources.settings import Settings, variable_name
from prism_resources.tokenizers import fitted_tokenizer, gpt2_tokenizer

if TYPE_CHECKING:  # imported when first used: the miner's kit has none of their libraries
    from prism_resources.lake import Lake
    from prism_resources.store import Store
    from prism_resources.vault import Vault

LIVE_NEEDS = ("automodel_pin_dir", "dataset_path", "challenge_sk_file", "chain_endpoint")


class Platform:
    """Raises OperatorFault if the profile is `live` and a dev stand-in would have to serve.

    With `partial` it does not, and the caller must leave alone whatever is lacking.
    """

    def __init__(self, settings: Settings, *, partial: bool = False) -> None:
        self.settings = settings
        self.recipe = settings.recipe
        self.home = settings.home.resolve()
        if settings.profile == "live" and not partial and (lacking := lacking_for_live(settings)):
            raise OperatorFault(f"the live profile takes no dev stand-in: set {', '.join(lacking)}")
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)

    def check(self) -> None:
        """Open everything that a run depends on, so that a fault shows at start and not later."""
        self.pin.verify()
        _ = self.store, self.signing_key, self.chain, self.gateway, self.corpus, self.reviewer
        _ = self.registry

    def lock(self, name: str, *, timeout_s: float = -1) -> FileLock:
        """Held by one process at a time, and freed when that process dies."""
        (self.home / "locks").mkdir(exist_ok=True)
        return FileLock(self.home / "locks" / name, timeout=timeout_s)

    @cached_property
    def lake(self) -> "Lake":
        from prism_resources.lake import Lake

        return Lake(self.home / "lake")

    @cached_property
    def store(self) -> "Store":
        from prism_resources.store import Store

        if self.settings.database_url is not None:
            return Store(self.settings.database_url.get_secret_value())
        with self.lock("store"):  # two processes cannot both switch a new file to WAL
            return Store.sqlite(self.home / "prism.sqlite")

    @cached_property
    def pin(self) -> Pin:
        root = self.settings.automodel_pin_dir
        if root is None:
            root = self.home / "pins" / self.recipe.automodel_pin_id
            stage_dev_pin(root)
        return Pin(
            pin_id=self.recipe.automodel_pin_id,
            root=root,
            content_sha256=self.recipe.automodel_content_sha256,
        )

    @cached_property
    def signing_key(self) -> Keypair:
        path = self.settings.challenge_sk_file or self._own_key("dev-signing.key")
        try:
            return Keypair.from_key_file(path.read_bytes())
        except OSError as error:
            raise OperatorFault(f"cannot read the signing key {path}: {error.strerror}") from None

    @cached_property
    def chain(self) -> Chain:
        if self.settings.chain_endpoint is not None:
            return SubtensorChain(self.settings.chain_endpoint, self.settings.netuid)
        return LocalChain(
            self.home / "chain.json",
            owner=self.signing_key.hotkey,
            epoch_seconds=self.settings.dev_epoch_seconds,
            open_registration=self.settings.dev_open_registration,
        )

    @cached_property
    def gateway(self) -> Gateway | None:
        """None where leaves are only sealed here."""
        endpoint = self.settings.gateway_endpoint
        return None if endpoint is None or endpoint == "dry-run" else Gateway(endpoint)

    @cached_property
    def registry(self) -> Registry | None:
        """None where the operator registers with the gateway by hand."""
        url, public_url = self.settings.gateway_register_url, self.settings.public_url
        if url is None or public_url is None:
            return None
        token_file = self.settings.gateway_register_token_file
        return Registry(url, public_url=public_url, token_file=token_file)

    @cached_property
    def compute(self) -> Compute:
        """The operator's own machine for runs. A rented one comes from `compute_for`."""
        return self.own_compute("ssh" if "ssh" in self.settings.compute else "local", "pods")

    @cached_property
    def audit_compute(self) -> Compute:
        return self.own_compute(self.settings.audit_compute or "local", "audits")

    def compute_for(self, run: Run) -> Compute:
        """The backend that a run began on, whatever the settings say now."""
        if run.backend not in RENTED:
            is_configured = run.backend == self.compute.name
            return self.compute if is_configured else self.own_compute(run.backend, "pods")
        by_miner = run.payer == "miner"
        payer = self.vault.get(run.submission_id) if by_miner else self.operator_payer
        if payer is None or payer.provider != run.backend:
            raise OperatorFault(f"the {run.backend} key that pays for {run.pod_id} is gone")
        return self.rented_compute(payer)

    def rented_compute(self, payer: Payer) -> Compute:
        state = self.home / "remote" / payer.provider
        if payer.provider == "lium":
            from prism_resources.compute.lium import LiumCompute

            return LiumCompute(self.settings, state, payer, self.ssh_key_file)
        from prism_resources.compute.verda.backend import VerdaCompute

        return VerdaCompute(self.settings, state, payer)

    def own_compute(self, backend: Backend, folder: str) -> Compute:
        if backend == "local":
            return self.local_compute(folder)
        from prism_resources.compute.ssh import SshCompute

        state = self.home / "remote" / "ssh"
        return SshCompute(self.settings, state, self.ssh_key_file, folder=folder)

    @cached_property
    def operator_payer(self) -> LiumPayer | None:
        if (path := self.settings.lium_api_key_file) is None:
            return None
        return LiumPayer(api_key=read_secret(path))

    @cached_property
    def ssh_key_file(self) -> Path:
        from prism_resources.compute.ssh import new_private_key

        return self.settings.ssh_key_file or self._own_key("ssh.key", new_private_key)

    @cached_property
    def vault(self) -> "Vault":
        from prism_resources.vault import Vault

        settings = self.settings
        return Vault(
            settings.payer_vault_dir or self.home / "vault",
            key_file=settings.payer_vault_key_file or self._own_key("dev-vault.key"),
            ttl_s=max(
                settings.payer_vault_ttl_secs,
                3600 * max(36, self.recipe.pod_lifetime_hours_cap + 4),
            ),
        )

    def _own_key(self, name: str, make: Callable[[], str] = lambda: os.urandom(32).hex()) -> Path:
        path = self.home / name
        with self.lock("keys"):
            if not path.exists():
                with atomic_path(path) as partial:
                    partial.touch(mode=0o600)
                    partial.write_text(make())
        return path

    def local_compute(self, folder: str) -> LocalCompute:
        return LocalCompute(self.home / folder, hidden=self.secrets)

    @property
    def secrets(self) -> list[Path]:
        """What no jail on this machine may see."""
        named = [value for _, value in self.settings if isinstance(value, Path)]
        return [path.resolve() for path in (self.home, Path(eval_packs.__file__).parent, *named)]

    @cached_property
    def reviewer(self) -> Reviewer:
        settings, floor = self.settings, self.recipe.min_plausible_bpb
        if settings.openrouter_api_key_file is None:
            return OfflineReviewer(min_plausible_bpb=floor)
        return LlmReviewer(
            url=settings.openrouter_url,
            api_key=read_secret(settings.openrouter_api_key_file),
            model=settings.review_model,
            min_plausible_bpb=floor,
        )

    @cached_property
    def corpus(self) -> CorpusCut:
        path = self.settings.dataset_path
        if path is None:
            path = self.home / "corpus" / "dev.parquet"
            if not path.exists():
                write_dev_corpus(path)
        try:
            cut = cut_corpus(path, train_rows=self.recipe.train_rows, val_rows=self.recipe.val_rows)
        except BadCorpus as error:
            raise OperatorFault(str(error)) from None
        if self.recipe.dataset_sha256 not in (None, cut.sha256):
            raise OperatorFault(f"{path} is not the recipe's corpus, {self.recipe.dataset_ref}")
        return cut

    def default_tokenizer(self, corpus: CorpusCut) -> Path:
        if self.settings.profile == "live":
            return gpt2_tokenizer(self.home / "tokenizers")
        return fitted_tokenizer(self.home / "tokenizers", corpus)


def lacking_for_live(settings: Settings) -> list[str]:
    needs = (*LIVE_NEEDS, *(["payer_vault_key_file"] if settings.rents_pods else []))
    return [variable_name(name) for name in needs if getattr(settings, name) is None]
