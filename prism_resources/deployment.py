"""Opens what a deployment itself owns: its store, lake, pin, corpus, signing key and vault.

A service that needs several of these takes a `Deployment`. It reaches no outside system through
it: the compute, chain, gateway, reviewer and publishers are always arguments of their own.
"""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from eval_packs.build.dev_corpus import write_dev_corpus
from harness.corpus import BadCorpus, cut_corpus, file_sha256
from harness.protocol.order import CorpusCut
from prism_core.errors import OperatorFault
from prism_core.sr25519 import Keypair
from prism_resources.duties import Duties
from prism_resources.held_back import hold_back
from prism_resources.home import Home
from prism_resources.pin import Pin, stage_dev_pin
from prism_resources.settings import Settings, variable_name
from prism_resources.tokenizers import fitted_tokenizer, gpt2_tokenizer

if TYPE_CHECKING:  # imported when first used, because the miner's kit lacks their libraries
    from prism_resources.lake import Lake
    from prism_resources.store import Store
    from prism_resources.vault import Vault

LIVE_NEEDS = (
    "automodel_pin_dir", "dataset_path", "challenge_sk_file", "chain_endpoint", "gateway_endpoint",
    "openrouter_api_key_file",
)  # fmt: skip


class Deployment:
    """Each part is opened when it is first used.

    Raises OperatorFault if the profile is `live` and a dev stand-in would have to serve. With
    `partial` it does not, and the caller must leave alone whatever is lacking.
    """

    def __init__(self, settings: Settings, *, partial: bool = False) -> None:
        self.settings = settings
        self.recipe = settings.recipe
        self.home = Home(settings)
        self.duties = Duties(self.home.duties)
        if settings.profile == "live" and not partial and (lacking := lacking_for_live(settings)):
            raise OperatorFault(f"the live profile cannot start safely: set {', '.join(lacking)}")
        self.home.make()

    @cached_property
    def store(self) -> "Store":
        from prism_resources.store import Store

        if self.settings.database_url is not None:
            return Store(self.settings.database_url.get_secret_value())
        with self.home.lock("store"):  # two processes cannot both switch a new file to WAL
            return Store.sqlite(self.home.sqlite)

    @cached_property
    def lake(self) -> "Lake":
        from prism_resources.lake import Lake

        return Lake(self.home.lake)

    @cached_property
    def withheld_lake(self) -> "Lake":
        """Where the graded items of a private slice wait for as long as the slice is in use."""
        from prism_resources.lake import Lake

        return Lake(self.home.withheld_lake)

    @cached_property
    def pin(self) -> Pin:
        root = self.settings.automodel_pin_dir
        if root is None:
            root = self.home.pins / self.recipe.automodel_pin_id
            stage_dev_pin(root)
        return Pin(
            pin_id=self.recipe.automodel_pin_id,
            root=root,
            content_sha256=self.recipe.automodel_content_sha256,
        )

    @cached_property
    def corpus(self) -> CorpusCut:
        """What runs train on. In `dev` that is the given corpus, less the rows held back."""
        whole = self.given_corpus
        return whole if self.recipe.sealed_urls else hold_back(self.home, whole)

    @cached_property
    def given_corpus(self) -> CorpusCut:
        path = self.settings.dataset_path
        if path is None:
            path = self.home.dev_corpus
            if not path.exists():
                write_dev_corpus(path)
        try:
            cut = cut_corpus(path, train_rows=self.recipe.train_rows, val_rows=self.recipe.val_rows)
        except BadCorpus as error:
            raise OperatorFault(str(error)) from None
        if self.recipe.dataset_sha256 not in (None, cut.sha256):
            raise OperatorFault(f"{path} is not the recipe's corpus, {self.recipe.dataset_ref}")
        return cut

    def located(self, cut: CorpusCut) -> CorpusCut:
        """Returns an earlier run's corpus, found by its hash if it is no longer where it was."""
        if Path(cut.path).is_file():
            return cut
        given = Path(self.given_corpus.path), Path(self.corpus.path)
        for path in (*self.home.dev_corpus.parent.rglob("*.parquet"), *given):
            if file_sha256(path) == cut.sha256:
                return cut.model_copy(update={"path": str(path)})
        return cut

    def default_tokenizer(self, corpus: CorpusCut) -> Path:
        if self.settings.profile == "live":
            return gpt2_tokenizer(self.home.tokenizers)
        return fitted_tokenizer(self.home.tokenizers, corpus)

    @cached_property
    def signing_key(self) -> Keypair:
        path = self.settings.challenge_sk_file or self.home.own_key("dev-signing")
        try:
            return Keypair.from_key_file(path.read_bytes())
        except OSError as error:
            raise OperatorFault(f"cannot read the signing key {path}: {error.strerror}") from None

    @cached_property
    def vault(self) -> "Vault":
        from prism_resources.vault import Vault

        settings = self.settings
        return Vault(
            self.home.vault,
            key_file=settings.payer_vault_key_file or self.home.own_key("dev-vault"),
            ttl_s=max(
                settings.payer_vault_ttl_secs,
                3600 * max(36, self.recipe.pod_lifetime_hours_cap + 4),
            ),
        )


def lacking_for_live(settings: Settings) -> list[str]:
    """Returns the variables that `live` has no safe default for, and that are unset."""
    needs = [*LIVE_NEEDS]
    needs += ["payer_vault_key_file", "audit_compute"] if settings.rents_pods else []
    needs += ["ssh_host_key"] if "ssh" in (*settings.compute, settings.audit_compute) else []
    lacking = [name for name in needs if getattr(settings, name) is None]
    # The default, `local`, runs miners' code on the machine that holds the signing key.
    lacking += [] if "compute" in settings.model_fields_set else ["compute"]
    return [variable_name(name) for name in lacking]
