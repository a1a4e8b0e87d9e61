"""Routes about the competition as a whole: terms, status, slots, rounds, sealed texts, anchors."""

from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Path
from pydantic import BaseModel, Field

from api.dependencies import Paged, PageParam, PlatformParam
from harness.protocol.order import SAMPLE_ROWS, DependencyFile
from prism_core.hotkeys import parse_hotkey
from prism_core.intake.limits import MAX_COMPRESSED_BYTES
from prism_core.leaves import CHALLENGE_ID
from prism_core.lifecycle import BLOCKED_WINDOW_MS, SlotState, Status
from prism_core.payer import Backend
from prism_core.recipe import Profile, Recipe
from prism_core.record import Record
from prism_core.screening.source import MAX_TOTAL_BYTES
from prism_examples import example_bundle, example_files
from prism_resources.clock import now_ms
from prism_resources.compute.lium.offers import Wanted
from prism_resources.settings import Settings
from prism_resources.store.architectures import Architecture
from prism_resources.store.sealed import SealedText
from prism_services.audit.sealed_text import RetiredText, retired_text
from prism_services.foundations.battery import BUDGET_S
from prism_services.intake.payers import Cost, cost
from prism_services.operations.health import Vitals, vitals_of
from prism_services.scoring.anchors import Catalogue, Preregistrations, catalogue, preregistrations

BASELINE, REFERENCE = "dense", "nemo_automodel/components/models/reference"

router = APIRouter()


class Health(Record):
    status: Literal["ok"]
    challenge_id: str


@router.get("/health")
def health() -> Health:
    """Check that the API is up."""
    return Health(status="ok", challenge_id=CHALLENGE_ID)


class Terms(Recipe):
    pin_hex: str
    """The digest of the recipe."""
    profile: Profile
    lifetime_hours: int = Field(serialization_alias="pod_lifetime_hours_cap")
    pod_image_ref: str | None
    eval_global_budget_s: float
    flops_probe_cv_max: None
    """No limit is set on the spread of the FLOPs probes."""
    max_source_bytes: int
    """The limit on all the Python files that a patch touches, together."""
    sample_rows: int
    miner_install_supported: bool
    miner_deps_members: tuple[str, ...]
    max_compressed_bytes: int
    """The limit on the patch without its tokenizer, under xz, together with unlisted packages."""
    listed_packages: list[str]
    loss_margin: float


@router.get("/v1/recipe")
def recipe(platform: PlatformParam) -> Terms:
    """Get the pin, the corpus and the caps that every submission trains under."""
    terms, settings = platform.recipe, platform.settings
    return Terms(
        **terms.model_dump(),
        pin_hex=terms.digest,
        profile=settings.profile,
        lifetime_hours=terms.pod_lifetime_hours_cap,
        pod_image_ref=settings.pod_image_ref,
        eval_global_budget_s=settings.eval_battery_budget_s or BUDGET_S[settings.profile],
        flops_probe_cv_max=None,
        max_source_bytes=MAX_TOTAL_BYTES,
        sample_rows=SAMPLE_ROWS,
        miner_install_supported=True,
        miner_deps_members=get_args(DependencyFile),
        max_compressed_bytes=MAX_COMPRESSED_BYTES,
        listed_packages=settings.listed_packages,
        loss_margin=settings.loss_margin,
    )


class Baseline(Record):
    architecture_py: str
    """For reading only, as it imports other files. To submit, send the last three fields."""
    training_py: str
    automodel_base: str
    automodel_patch: str
    prism_toml: str | None


@router.get("/v1/recipe/baseline")
def baseline(platform: PlatformParam) -> Baseline:
    """Get the dense example, which anyone may build on."""
    files = example_files(BASELINE)
    bundle = example_bundle(BASELINE, platform.recipe.automodel_pin_id)
    return Baseline(
        architecture_py=files[f"{REFERENCE}/transformer.py"],
        training_py=files[f"{REFERENCE}/training.py"],
        automodel_base=bundle.pin_id,
        automodel_patch=bundle.patch.decode(),
        prism_toml=bundle.prism_toml,
    )


class Queues(Record):
    queued: int
    active: int
    """How many submissions are provisioning or running."""


class State(Record):
    challenge_id: str
    profile: Profile
    backend: str = Field(examples=["lium/openrouter/openrouter/postgresql"])
    compute: tuple[Backend, ...]
    lium_capacity_note: str
    verda_capacity_note: str
    netuid: int
    epoch: int | None
    queues: Queues
    recent_terminal: int
    recipe_pin: str
    intake_auth: Literal["signed", "unsigned"]
    public_key: str
    """The key that signs leaves, and that signed requests name as their receiver."""
    health: Vitals


@router.get("/v1/status")
def status(platform: PlatformParam) -> State:
    """Get the deployment's profile, compute, epoch, queue sizes, public key and health."""
    with platform.store.read() as tx:
        counts, epoch = tx.submissions.counts(), tx.epochs.newest()
    reviewer, settings = platform.reviewer.name, platform.settings
    return State(
        challenge_id=CHALLENGE_ID,
        profile=settings.profile,
        backend=f"{'+'.join(settings.compute)}/{reviewer}/{reviewer}/{platform.store.dialect}",
        compute=settings.compute,
        lium_capacity_note=_capacity_note(settings, "lium"),
        verda_capacity_note=_capacity_note(settings, "verda"),
        netuid=settings.netuid,
        epoch=epoch.number if epoch else None,
        queues=Queues(
            queued=counts[Status.QUEUED],
            active=counts[Status.PROVISIONING] + counts[Status.RUNNING],
        ),
        recent_terminal=sum(count for each, count in counts.items() if each.is_final),
        recipe_pin=platform.recipe.digest,
        intake_auth=settings.intake_auth,
        public_key=platform.signing_key.hotkey,
        health=vitals_of(platform.home),
    )


def _capacity_note(settings: Settings, provider: Backend) -> str:
    if provider not in settings.compute:
        return f"No pods are rented on {provider.title()} here."
    # Where no name is set, the card that Lium is asked for follows from the count.
    gpu = ",".join(Wanted.of(settings).names) if provider == "lium" else settings.pod_gpu_name
    return (
        f"While {provider.title()} has no {settings.pod_gpu_count} x {gpu} to "
        "rent, a submission stays queued and spends no retry. Its `waiting_for` says why."
    )


class SlotBody(Record):
    hotkey: str
    state: SlotState
    submission_id: str | None
    since_ms: int | None
    admits: bool
    """Whether the slot would take a patch now. The hotkey must also be on the subnet."""
    open_until_ms: int | None
    """When a `blocked` slot stops taking patches."""


@router.get("/v1/slots/{hotkey}")
def get_slot(
    hotkey: Annotated[str, Path(description="Hex or SS58.", examples=["a1" * 32])],
    platform: PlatformParam,
) -> SlotBody:
    """Get the state of a hotkey's slot. A hotkey that has never submitted has an open slot."""
    hotkey = parse_hotkey(hotkey)
    with platform.store.read() as tx:
        slot = tx.slots.get(hotkey)
    is_blocked = slot.state is SlotState.BLOCKED
    return SlotBody(
        hotkey=hotkey,
        state=slot.state,
        submission_id=slot.submission_id,
        since_ms=slot.since_ms or None,
        admits=slot.admits(now_ms()),
        open_until_ms=slot.since_ms + BLOCKED_WINDOW_MS if is_blocked else None,
    )


@router.get("/v1/cost")
def get_cost(platform: PlatformParam) -> Cost:
    """Get the most that one pod can cost, and the typical cost of recent scored runs."""
    return cost(platform)


class Architectures(Paged):
    architectures: list[Architecture]


@router.get("/v1/architectures")
def list_architectures(platform: PlatformParam, page: PageParam) -> Architectures:
    """List architectures, newest first. Each belongs to its first clean, scored submission."""
    with platform.store.read() as tx:
        found, next_offset = page.fetch(tx.architectures.newest)
    return Architectures(architectures=found, next_offset=next_offset)


class RoundRow(BaseModel):
    number: int
    first_epoch: int
    last_epoch: int
    commitment: str
    seed: str | None


class Rounds(Paged):
    rounds: list[RoundRow]


@router.get("/v1/rounds")
def list_rounds(platform: PlatformParam, page: PageParam) -> Rounds:
    """List rounds, newest first.

    `commitment` is the SHA-256 of `seed`, which is null until knowing it can help nobody.
    """
    with platform.store.read() as tx:
        found, next_offset = page.fetch(tx.rounds.newest)
    rows = [RoundRow.model_validate(round.public_fields()) for round in found]
    return Rounds(rounds=rows, next_offset=next_offset)


class SealedTexts(Paged):
    sealed_texts: list[SealedText]


@router.get("/v1/sealed-texts")
def list_sealed_texts(platform: PlatformParam, page: PageParam) -> SealedTexts:
    """List the hashes of the sealed texts, newest first."""
    with platform.store.read() as tx:
        shown, next_offset = page.within(tx.sealed.texts()[::-1])
    return SealedTexts(sealed_texts=shown, next_offset=next_offset)


@router.get("/v1/sealed-texts/{sha256}")
def get_retired_text(
    sha256: Annotated[str, Path(examples=["a1" * 32])], platform: PlatformParam
) -> RetiredText:
    """Get a retired text's documents, and each verified model's loss on each document.

    The text's hash is the SHA-256 of `json.dumps(texts)` in Python.
    """
    return retired_text(platform, sha256)


class AnchorPage(Catalogue, Paged):
    pass


class PreregistrationPage(Preregistrations):
    next_offset: int | None = Field(default=None, exclude_if=lambda offset: offset is None)
    """The next page's `offset`. Left out on the last page."""


@router.get("/v1/anchors")
def list_anchors(platform: PlatformParam, page: PageParam) -> AnchorPage:
    """List anchor sets by version. `prereg_hash` is the SHA-256 of `json`, a set's exact text."""
    known = catalogue(platform)
    shown, next_offset = page.within(known.anchors)
    return AnchorPage(anchors=shown, seed_variance=known.seed_variance, next_offset=next_offset)


@router.get("/v1/preregistration")
def list_preregistrations(platform: PlatformParam, page: PageParam) -> PreregistrationPage:
    """List commitments to anchor sets, oldest first. In `live`, a set is listed before its use."""
    shown, next_offset = page.within(preregistrations(platform.store).preregistrations)
    return PreregistrationPage(preregistrations=shown, next_offset=next_offset)
