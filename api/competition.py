"""The competition as a whole: its terms and its state."""

from typing import get_args

from fastapi import APIRouter

from api.dependencies import PlatformParam
from harness.protocol.order import SAMPLE_ROWS, DependencyFile
from prism_core.leaves import CHALLENGE_ID
from prism_core.lifecycle import Status
from prism_core.payer import RENTED, Backend
from prism_core.submission import Json
from prism_resources.settings import Settings

router = APIRouter()


@router.get("/health")
def health() -> dict[str, str]:
    return {"status": "ok", "challenge_id": CHALLENGE_ID}


@router.get("/v1/recipe")
def recipe(platform: PlatformParam) -> Json:
    """The pin, the corpus and the caps that every entry trains under."""
    terms = platform.recipe
    return {
        **terms.model_dump(),
        "pin_hex": terms.digest,
        "profile": platform.settings.profile,
        "pod_lifetime_hours_cap": terms.pod_lifetime_hours_cap,
        "pod_image_ref": platform.settings.pod_image_ref,
        "sample_rows": SAMPLE_ROWS,
        "miner_install_supported": True,
        "miner_deps_members": get_args(DependencyFile),
    }


@router.get("/v1/status")
def status(platform: PlatformParam) -> Json:
    with platform.store.read() as tx:
        counts, epoch = tx.submissions.counts(), tx.epochs.newest()
    reviewer, compute = platform.reviewer.name, platform.settings.compute
    return {
        "challenge_id": CHALLENGE_ID,
        "profile": platform.settings.profile,
        "backend": f"{'+'.join(compute)}/{reviewer}/{reviewer}/{platform.store.dialect}",
        "compute": compute,
        **{f"{name}_capacity_note": _capacity_note(platform.settings, name) for name in RENTED},
        "netuid": platform.settings.netuid,
        "epoch": epoch and epoch.number,
        "queues": {
            "queued": counts[Status.QUEUED],
            "active": counts[Status.PROVISIONING] + counts[Status.RUNNING],
        },
        "recent_terminal": sum(count for each, count in counts.items() if each.is_final),
        "recipe_pin": platform.recipe.digest,
        "intake_auth": platform.settings.intake_auth,
        "public_key": platform.signing_key.hotkey,
    }


def _capacity_note(settings: Settings, provider: Backend) -> str:
    if provider not in settings.compute:
        return f"No pods are rented on {provider.title()} here."
    return (
        f"While {provider.title()} has no {settings.pod_gpu_count} x {settings.pod_gpu_name} to "
        "rent, a submission stays queued and spends no retry. Its `waiting_for` says why."
    )
