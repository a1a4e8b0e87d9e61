"""Declares every setting, grouped by subject, and reads them from the environment.

A field's docstring is its entry in `docs/settings.md`, which `settings_page.py` generates.
"""

import difflib
import os
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field, IPvAnyNetwork, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from prism_core.eligibility import PayRules
from prism_core.errors import OperatorFault, PrismError
from prism_core.packages import LISTED_PACKAGES
from prism_core.payer import RENTED, Backend
from prism_core.ranking import LOSS_MARGIN
from prism_core.recipe import RECIPES, Profile, Recipe
from prism_core.scoring.anchors import SCORED_GROUPS
from prism_core.scoring.final import ScoringMode
from prism_resources.files import read_line

Group = Literal["g1", "g2", "g3", "g4", "g5", "g6", "g7", "g8"]
G2Task = Literal[
    "lambada", "hellaswag", "piqa", "arc_easy", "arc_challenge", "winogrande", "boolq", "openbookqa"
]
REPO = r"^[\w-][\w.-]*/[\w-][\w.-]*$"
PLAIN_URL = r"^https?://[^@\s/?#]+(/[^\s#]*)?$"
ALSO_FROM_FILE = ("database_url", "chain_endpoint", "gateway_endpoint", "celery_broker_url")
"""URLs that may hold a password. Each is declared after its `_file` field, which can fill it."""
MISSPELT_LIKENESS = 0.9
"""By difflib's ratio, this is one slip of a key in a short name, and two in a long one."""
RECIPE_OVERRIDES = {
    "seed_override": "seed",
    "seq_len": "seq_len",
    "train_batch_size": "batch_size",
    "max_train_steps": "max_train_steps",
    "train_flops_cap": "train_flops_cap",
    "min_spend_fraction": "min_spend_fraction",
    "flops_probe_samples": "flops_probe_samples",
    "eval_timeout_s": "eval_timeout_s",
    "test_train_flops": "train_flops_cap",
    "test_min_params": "min_params",
    "test_max_params": "max_params",
    "test_train_rows": "train_rows",
    "test_val_rows": "val_rows",
    "test_sealed_documents": "sealed_documents",
}


class Settings(BaseSettings):
    """A field is read from `PRISM_<NAME>`, unless it names a `BASE_*` variable."""

    model_config = SettingsConfigDict(
        env_prefix="PRISM_",
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
        validate_by_name=True,
        use_attribute_docstrings=True,
    )

    # The deployment and its store
    home: Path = Path(".prism")
    """Where all state lives."""
    profile: Profile = "dev"
    """`dev` is a laptop-size competition; `live` is the full-size one."""
    database_url_file: Path | None = Field(default=None, validation_alias="BASE_DATABASE_URL_FILE")
    """A file that holds `BASE_DATABASE_URL`, to hide its password."""
    database_url: SecretStr | None = Field(default=None, validation_alias="BASE_DATABASE_URL")
    """PostgreSQL, as a URL or `host=... dbname=...`. Unset, the store is SQLite under the home."""
    artifact_dir: Path | None = None
    """Where checkpoints are stored. Unset, `artifacts/` in the home."""

    # The chain and the gateway
    challenge_sk_file: Path | None = Field(default=None, validation_alias="BASE_CHALLENGE_SK_FILE")
    """The key that signs leaves: 32 raw bytes or 64 hex digits. `dev` makes a throwaway one."""
    netuid: int = Field(default=100, ge=0, lt=1 << 16, validation_alias="BASE_NETUID")
    """The subnet."""
    chain_endpoint_file: Path | None = Field(
        default=None, validation_alias="BASE_CHAIN_ENDPOINT_FILE"
    )
    """A file that holds `BASE_CHAIN_ENDPOINT`, to hide its key."""
    chain_endpoint: str | None = Field(default=None, validation_alias="BASE_CHAIN_ENDPOINT")
    """A Bittensor network's name, or a ws:// or wss:// URL. Unset, `dev` has a local chain."""
    chain_endpoints: Annotated[tuple[str, ...], NoDecode] = Field(
        default=(), validation_alias="BASE_CHAIN_ENDPOINTS"
    )
    """Comma-separated fallback endpoints of the same chain, tried in order."""
    chain_poll_s: PositiveFloat = 60
    """How often a real chain is asked for its epoch."""
    gateway_endpoint_file: Path | None = Field(
        default=None, validation_alias="BASE_CHALLENGE_GATEWAY_ENDPOINT_FILE"
    )
    """A file that holds `BASE_CHALLENGE_GATEWAY_ENDPOINT`, to hide its password."""
    gateway_endpoint: str | None = Field(
        default=None, validation_alias="BASE_CHALLENGE_GATEWAY_ENDPOINT"
    )
    """Where leaves are posted. With `dry-run`, or unset in `dev`, they are only stored."""
    gateway_register_url: str | None = Field(default=None, pattern=PLAIN_URL)
    """The gateway registry's full URL, without a password. If set, the API registers there."""
    gateway_register_token_file: Path | None = None
    """The bearer token for registering."""
    public_url: str | None = Field(default=None, pattern=PLAIN_URL)
    """Where the gateway reaches this API, such as `http://prism-challenge:8092`."""
    site_url: str | None = Field(default=None, pattern=PLAIN_URL)
    """Where miners reach this API, with the gateway's prefix. The public pages show it."""

    # The API
    admin_tokens_file: Path | None = None
    """Bearer tokens for the admin routes, one per line. Unset, those routes answer 503."""
    intake_auth: Literal["signed", "unsigned"] = "signed"
    """`unsigned` also admits requests without a signature, so anyone can spend any slot."""
    signature_max_age_s: float = Field(default=120, gt=0, le=86_400)
    """How old a request's signature may be once its body has arrived. A day at most."""
    reads_per_minute: int = Field(default=1200, ge=0)
    """Read requests allowed per client address, per API process. 0 is no limit."""
    writes_per_minute: int = Field(default=60, ge=0)
    """The same limit, for any method but GET, HEAD and OPTIONS."""
    trusted_proxies: Annotated[tuple[IPvAnyNetwork, ...], NoDecode] = ()
    """Comma-separated addresses or networks of proxies that overwrite X-Forwarded-For.
    Never list the gateway, which passes on whatever its caller sent."""

    # Screening and review
    source_screens: bool = True
    """Whether submitted code is screened. Only `dev` may turn this off."""
    openrouter_api_key_file: Path | None = None
    """The key for the language model that reviews submissions. Unset, `dev` uses offline rules."""
    openrouter_url: str = Field(default="https://openrouter.ai/api/v1", pattern="^https?://")
    """OpenRouter, or any service with the same `/chat/completions`."""
    review_model: str = "openai/gpt-4o-mini"
    """The model that reviews."""

    # The pin, the corpus and the exam
    automodel_pin_dir: Path | None = None
    """The pinned AutoModel checkout. `dev` has its own small pin."""
    dataset_path: Path | None = None
    """The corpus, as Parquet with a `text` column. `dev` generates one."""
    public_patches_dir: Path | None = None
    """Where `prism pin` puts patches that anyone may copy. Unset, `public-patches/` in the home."""
    sealed_source: Path | None = None
    """A Parquet file whose `text` column supplies the sealed text. Unset, `live` reads its
    corpus's other shards from the Hub, and `dev` holds corpus rows back."""
    eval_tier: Literal["public_dev", "public", "private"] | None = None
    """The exam pack's tier. Unset, `dev` uses `public_dev`. `live` allows only `private`."""
    eval_assets_dir: Path | None = None
    """A built pack, of any tier, to use for every exam."""
    eval_source_dir: Path | None = None
    """Local source files for each round's private pack. Unset, rows come from the Hub."""
    eval_pack_rows: int | None = Field(default=None, ge=1, le=400)
    """Rows per file in each round's private pack. Unset, each task's default."""
    eval_groups: Annotated[tuple[Group, ...] | None, NoDecode] = None
    """Comma-separated groups to examine. Must include `g2` and, in `live`, every group that pay
    depends on. Unset, all eight."""
    eval_g1_documents: int | None = Field(default=None, ge=1, le=400)
    """Documents for each G1 domain. Unset, 400 in `live` or under `sig`, and otherwise 16."""
    eval_g2_tasks: Annotated[tuple[G2Task, ...] | None, NoDecode] = None
    """Comma-separated G2 tasks to ask and score. Unset, all eight. Needs anchor set v3 or later."""
    eval_g2_cap: int = Field(default=200, ge=1, le=400)
    """Rows for each G2 task."""
    eval_g2_cap_usable: int = Field(default=400, ge=1, le=400)
    """Rows for LAMBADA, HellaSwag, PIQA and ARC-Easy, if above `PRISM_EVAL_G2_CAP`."""
    eval_battery_budget_s: PositiveFloat | None = None
    """The time that the groups share: 600 s in `dev`, 3,600 s in `live`."""
    g6_bpb_threshold: PositiveFloat = 1.5
    """G6 counts the training bytes needed to reach this loss, in bits per byte."""
    round_epochs: PositiveInt = 20
    """Epochs that share one secret seed."""

    # Scoring and pay
    scoring_mode: ScoringMode = "benchmarks"
    """How runs are scored: `benchmarks`, `bits_per_byte`, `shadow` or `composite`."""
    loss_margin: float = Field(default=LOSS_MARGIN, ge=0, le=1)
    """Entries within this fraction of the lowest sealed loss are ranked by score. With 1, scores
    alone decide, and memorised answers can win."""
    anchor_version: int | None = Field(default=None, ge=0)
    """The anchor set. Unset, the one last activated, or else v3."""
    eval_require_private: bool = False
    """Give no score to a run that was not checked for contamination. `sig` implies it."""
    pay_unattested: bool = False
    """Whether a run that bypassed the FLOPs meter may be paid."""
    emission_mode: Literal["wta", "top3", "sig"] = "wta"
    """Who is paid: the best (`wta`), the best three (`top3`), or a champion until it is
    significantly beaten (`sig`)."""
    owner_arch_credit_bps: int = Field(default=0, ge=0)
    """Basis points of the winner's leaf paid to its architecture's owner, capped at 5000."""
    emitter_lease_s: PositiveFloat = 180
    """How long before another process may take over a stalled delivery of leaves."""
    rescore_chunk_runs: PositiveInt = 200
    """Runs in each parallel step of a rescoring."""
    celery_broker_url_file: Path | None = None
    """A file that holds `PRISM_CELERY_BROKER_URL`."""
    celery_broker_url: SecretStr | None = None
    """A Redis URL. If set, Celery workers run a rescoring's steps."""

    # Compute
    compute: Annotated[tuple[Backend, ...], NoDecode] = ("local",)
    """Where runs train: `local`, `ssh`, or pods that miners pay for on `lium`, `verda` or
    `lium,verda`. `live` has no default."""
    audit_compute: Literal["local", "ssh", "lium"] | None = None
    """The operator's compute for verifying claims and measuring sealed losses: `local`, `ssh` or
    `lium`. Unset, `PRISM_COMPUTE` if that is `local` or `ssh`; otherwise `dev` uses `local`, and
    `live` does not start."""
    max_pods: PositiveInt | None = None
    """Simultaneous runs. Unset, 256 on rented pods and otherwise 1, to keep timings fair."""
    keep_checkpoints_days: PositiveFloat = 30
    """How long the checkpoint of an entry that cannot be paid is kept."""
    keep_history_days: PositiveFloat = 30
    """How long Dagster keeps finished runs, their logs and the sensors' ticks."""
    pod_poll_s: PositiveFloat = 10
    """How often a remote pod is polled."""
    pod_silence_s: PositiveFloat = 3600
    """How long a pod may be unreachable or silent before it counts as lost."""
    pod_python: str = Field(default="python3", pattern=r"^[\w./+-]+$")
    """The Python on a remote pod. Missing packages are installed."""
    pod_root: str = Field(default="prism-pods", pattern=r"^[\w/][\w./-]*$")
    """The folder for runs on a remote pod. A relative one is under its user's home. Unset, a
    Lium pod uses `/var/tmp/prism-pods`. A Verda job always uses `/data`."""
    ssh_target: str | None = None
    """The operator's machine, as `user@host` or `user@host:port`."""
    ssh_key_file: Path | None = None
    """The private key for that machine and rented pods. Unset, one is generated."""
    ssh_host_key: str | None = None
    """That machine's public key, as `ssh-ed25519 AAAA...`. Unset, `dev` trusts the first seen."""

    # Rented pods, and the keys that pay for them
    pod_gpu_name: str = "B200"
    """Comma-separated GPU names to rent, the preferred first. Unset, B200 for one GPU, RTX 5090
    for four, and RTX PRO 6000 for two or eight."""
    pod_gpu_count: int = Field(default=1, ge=1, le=8)
    """GPUs rented for a run. In `live`, no run starts with fewer."""
    max_price_per_gpu_hour: PositiveFloat = 8.0
    """In US dollars. Dearer offers are passed over, and the submission stays queued."""
    pod_image_ref: str | None = Field(default=None, pattern=r"^[\w./:-]+@sha256:[0-9a-f]{64}$")
    """The pod's image, by digest. Verda needs one. Unset, Lium rents `PRISM_POD_TEMPLATE_ID`."""
    pod_image_tag: str = "v10-cuda13-te"
    """The tag that Lium asks for beside the digest."""
    pod_docker_credential_id: str | None = None
    """Lium's id for a private registry's credentials. It is not secret."""
    pod_template_id: str = "345273fa-4818-46f7-a8fa-32f0e331713c"
    """The public Lium template to rent where the image is unset or cannot be used."""
    lium_url: str = "https://lium.io/api"
    """Lium's API."""
    lium_api_key_file: Path | None = None
    """The operator's own Lium key."""
    allow_operator_lium: bool = False
    """Whether the operator's key pays for submissions without a key."""
    verda_url: str = "https://api.verda.com/v1"
    """Verda's API."""
    verda_tasks_url: str | None = None
    """Where Verda reports on jobs. Unset, it follows from each deployment's endpoint."""
    payer_vault_key_file: Path | None = None
    """Encrypts miners' provider keys: 32 raw bytes or 64 hex digits. `dev` makes one."""
    payer_vault_dir: Path | None = None
    """Where miners' provider keys are kept. Unset, `vault/` in the home."""
    payer_vault_ttl_secs: PositiveInt = 36 * 3600
    """How long a miner's key is kept without renewal: at least 36 hours, and four hours longer
    than a pod's lifetime."""

    # Publishing the top model
    topmodel_github_token_file: Path | None = None
    """If set, each new top model is published to GitHub."""
    topmodel_github_repo: str = Field(default="BaseIntelligence/prism", pattern=REPO)
    """As `owner/name`."""
    topmodel_github_branch: str = "main"
    """The branch that gets `top-model/`."""
    topmodel_github_url: str = "https://api.github.com"
    """GitHub's API."""
    topmodel_hf_token_file: Path | None = None
    """If set, each new top model is published to Hugging Face."""
    topmodel_hf_repo: str = Field(default="BaseIntelligence/top-prism-architecture", pattern=REPO)
    """As `owner/name`."""
    topmodel_hf_url: str = "https://huggingface.co"
    """The Hub."""
    topmodel_reference: str = "openai-community/gpt2-large"
    """The model card's baseline, shown once `prism eval` has measured it on the same pack."""

    # The jail, and miners' dependencies
    jail_threads: PositiveInt | None = None
    """Threads for torch in a jail. Unset, `dev` takes half the cores, up to 4, and `live` all."""
    jail_memory_mib: PositiveInt | None = None
    """Memory for one jail: 8 GiB in `dev`, 128 GiB in `live`."""
    jail_disk_mib: PositiveInt | None = None
    """Disk for one jail: 2 GiB in `dev`, 64 GiB in `live`."""
    jail_cpu_seconds: PositiveInt | None = None
    """CPU time for one jail: an hour in `dev`, 1,500 hours in `live`."""
    jail_processes: PositiveInt = 2048
    """Processes and threads in one jail."""
    package_index: str = Field(default="https://pypi.org/simple/", pattern=r"^https?://[^@\s]+$")
    """The package index for miners' dependencies. Pods see this URL, so include no password."""
    extra_packages: Annotated[tuple[str, ...], NoDecode] = ()
    """Comma-separated projects that miners may install at any size, beside the default list."""
    dependencies_mib: PositiveInt | None = None
    """The size limit on a submission's dependencies, downloaded or installed: 512 MiB in `dev`,
    16 GiB in `live`."""

    # The local chain
    dev_epoch_seconds: PositiveFloat = 60
    """The length of an epoch on the local chain."""
    dev_open_registration: bool = True
    """Whether the local chain registers a hotkey at first sight."""

    # Changes to the recipe
    seed_override: int | None = Field(default=None, ge=0, lt=1 << 63)
    """Replaces the recipe's training seed."""
    seq_len: PositiveInt | None = None
    """Replaces the recipe's sequence length."""
    train_batch_size: PositiveInt | None = None
    """Replaces the recipe's first batch size."""
    max_train_steps: PositiveInt | None = None
    """Replaces the recipe's step cap."""
    train_flops_cap: PositiveFloat | None = None
    """Replaces the recipe's FLOPs cap."""
    min_spend_fraction: float | None = Field(default=None, ge=0, le=1)
    """Replaces the share of the FLOPs cap that a run must spend."""
    flops_probe_samples: int | None = Field(default=None, ge=0, le=64)
    """Replaces the number of batches that FLOPs are counted on. With 0 they are only estimated."""
    eval_timeout_s: PositiveFloat | None = None
    """Replaces the recipe's time limit for an exam."""
    test_train_minutes: PositiveFloat | None = None
    """Replaces the training time limit. Every `PRISM_TEST_*` is `dev` only."""
    test_train_flops: PositiveFloat | None = None
    """Replaces the FLOPs cap."""
    test_min_params: int | None = None
    """Replaces the parameter floor."""
    test_max_params: PositiveInt | None = None
    """Replaces the parameter cap."""
    test_arch: dict[str, int] | None = None
    """JSON, given to miner code as `ctx["arch"]`, to run a full-size patch at a small size."""
    test_train_rows: PositiveInt | None = None
    """Replaces the number of rows before the validation cut."""
    test_val_rows: PositiveInt | None = None
    """Replaces the size of the validation cut."""
    test_sealed_documents: PositiveInt | None = None
    """Replaces the size of the sealed text."""
    test_skip_preflight: bool | None = None
    """Skips the preflight, a miniature run before training."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_stray_space(cls, given: dict[str, object]) -> dict[str, object]:
        values = {k: v.strip() if isinstance(v, str) else v for k, v in given.items()}
        return {name: value for name, value in values.items() if value != ""}

    @pydantic.field_validator(
        "eval_groups",
        "eval_g2_tasks",
        "compute",
        "trusted_proxies",
        "chain_endpoints",
        "extra_packages",
        mode="before",
    )
    @classmethod
    def _split_at_commas(cls, value: object) -> object:
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value

    @pydantic.field_validator("*")
    @classmethod
    def _paths_are_absolute(cls, value: object) -> object:
        """Makes paths absolute. Links stay, as a mounted secret is renewed by moving its link."""
        try:
            return value.expanduser().absolute() if isinstance(value, Path) else value
        except RuntimeError:
            raise ValueError(f"{value} names a home folder that is not known") from None

    @pydantic.field_validator(*ALSO_FROM_FILE, mode="before")
    @classmethod
    def _read_from_its_file(cls, value: object, info: pydantic.ValidationInfo) -> object:
        if (path := info.data.get(name := f"{info.field_name}_file")) is None:
            return value
        if value is not None:
            raise ValueError(f"set this or {variable_name(name)}, not both")
        try:
            return read_line(path)
        except OperatorFault as fault:
            raise ValueError(str(fault)) from None

    @pydantic.model_validator(mode="after")
    def _the_gateway_can_find_us(self) -> Self:
        if self.gateway_register_url is not None and self.public_url is None:
            raise ValueError("PRISM_GATEWAY_REGISTER_URL needs PRISM_PUBLIC_URL")
        return self

    @pydantic.model_validator(mode="after")
    def _the_exam_can_be_scored(self) -> Self:
        if self.eval_groups is not None and "g2" not in self.eval_groups:
            raise ValueError("PRISM_EVAL_GROUPS must include g2, which the score is made of")
        if self.profile == "live" and self.eval_groups is not None:
            used = set(SCORED_GROUPS if self.scoring_mode == "composite" else ())
            used |= {"g1"} if self.emission_mode == "sig" else set()
            if lacking := ", ".join(sorted(used - set(self.eval_groups))):
                raise ValueError(f"PRISM_EVAL_GROUPS leaves out {lacking}, which pay depends on")
        if self.eval_g2_tasks is not None and self.anchor_version in (0, 1, 2):
            raise ValueError("PRISM_EVAL_G2_TASKS drops tasks that anchor sets before v3 score")
        return self

    @pydantic.model_validator(mode="after")
    def _the_backends_can_work(self) -> Self:
        if len(self.compute) != 1 and sorted(self.compute) != list(RENTED):
            raise ValueError("PRISM_COMPUTE names one backend, or lium,verda")
        for is_wanted, name in (
            ("ssh" in (*self.compute, self.audit_compute), "ssh_target"),
            ("verda" in self.compute, "pod_image_ref"),
            (self.allow_operator_lium or self.audit_compute == "lium", "lium_api_key_file"),
        ):
            if is_wanted and getattr(self, name) is None:
                raise ValueError(f"this compute needs {variable_name(name)}")
        return self

    @pydantic.model_validator(mode="after")
    def _live_takes_no_test_knob(self) -> Self:
        knobs = [name for name, value in self if name.startswith("test_") and value is not None]
        knobs += [] if self.source_screens else ["source_screens"]
        if self.profile == "live" and knobs:
            raise ValueError(f"{', '.join(map(variable_name, knobs))} is for the dev profile only")
        if self.profile == "live" and self.tier != "private":
            raise ValueError("the live profile examines on the private tier: unset PRISM_EVAL_TIER")
        return self

    @property
    def recipe(self) -> Recipe:
        changes = {
            field: value
            for name, field in RECIPE_OVERRIDES.items()
            if (value := getattr(self, name)) is not None
        }
        if self.test_train_minutes is not None:
            changes["train_hours_cap"] = self.test_train_minutes / 60
        return RECIPES[self.profile].model_copy(update=changes)

    @property
    def pay_rules(self) -> PayRules:
        return PayRules(
            profile=self.profile,
            competition_id=RECIPES[self.profile].competition_id,
            pays_unattested=self.pay_unattested,
            emission_mode=self.emission_mode,
            loss_margin=self.loss_margin,
            scores_are_losses=self.scoring_mode == "bits_per_byte",
        )

    @property
    def rents_pods(self) -> bool:
        return self.compute[0] in RENTED

    @property
    def audit_backend(self) -> Backend:
        return self.audit_compute or ("local" if self.rents_pods else self.compute[0])

    @property
    def audits_share_the_gpus(self) -> bool:
        """Whether runs and the audit compute's jobs must take turns on one machine."""
        is_same = not self.rents_pods and self.audit_backend == self.compute[0]
        return is_same and self.recipe.needs_gpu

    @property
    def listed_packages(self) -> list[str]:
        return sorted({*LISTED_PACKAGES, *self.extra_packages})

    @property
    def gpus_needed(self) -> int:
        return self.pod_gpu_count if self.recipe.needs_gpu else 0

    @property
    def pods_at_once(self) -> int:
        return self.max_pods or (256 if self.rents_pods else 1)

    @property
    def requires_private(self) -> bool:
        return self.eval_require_private or self.emission_mode == "sig"

    @property
    def tier(self) -> Literal["public_dev", "public", "private"]:
        return self.eval_tier or ("private" if self.profile == "live" else "public_dev")


def variable_name(field: str) -> str:
    """Returns the name of the environment variable that sets a field."""
    if field not in Settings.model_fields:
        return field
    return str(Settings.model_fields[field].validation_alias or f"PRISM_{field.upper()}")


def unknown_variables() -> list[str]:
    """Returns the variables that have one of our prefixes, and are no setting.

    Kubernetes and the subnet's other services set such names, so they are no error. Raises
    PrismError for one that is nearly a setting's name, since the default would apply in silence.
    """
    ours = set(map(variable_name, Settings.model_fields))
    others = sorted(name for name in os.environ if name.upper() not in ours)
    for name in others:
        spelt = name.strip().upper()
        close = difflib.get_close_matches(spelt, ours, n=1, cutoff=MISSPELT_LIKENESS)
        for meant in (*close, *({spelt.replace("PRISM_", "BASE_", 1)} & ours)):
            raise PrismError(f"{name} is not a PRISM setting. Did you mean {meant}?")
    return [name for name in others if name.upper().startswith(("PRISM_", "BASE_"))]


def load_settings() -> Settings:
    unknown_variables()
    try:
        return Settings()
    except pydantic.ValidationError as error:
        problems = [
            ": ".join([*(variable_name(str(name)) for name in problem["loc"][:1]), problem["msg"]])
            for problem in error.errors()
        ]
        raise PrismError("; ".join(problems).replace("Value error, ", "")) from None
