"""The competition as a whole: its terms, its state and its weights."""

from typing import get_args

from fastapi import APIRouter

from api.dependencies import PlatformParam
from harness.protocol.order import SAMPLE_ROWS, DependencyFile
from prism_core.hotkeys import to_ss58
from prism_core.leaves import CHALLENGE_ID
from prism_core.lifecycle import Status
from prism_core.submission import Json
from prism_core.weights import BURN_UID, UNSEALED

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
        "sample_rows": SAMPLE_ROWS,
        "miner_install_supported": True,
        "miner_deps_members": get_args(DependencyFile),
    }


@router.get("/v1/status")
def status(platform: PlatformParam) -> Json:
    with platform.store.read() as tx:
        counts, epoch = tx.submissions.counts(), tx.epochs.newest()
    reviewer = platform.reviewer.name
    return {
        "challenge_id": CHALLENGE_ID,
        "profile": platform.settings.profile,
        "backend": f"{platform.compute.name}/{reviewer}/{reviewer}/{platform.store.dialect}",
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


@router.get("/v1/weights/latest")
def latest_weights(platform: PlatformParam) -> Json:
    """The newest sealed epoch, with its signed leaves. Until someone wins, everything burns."""
    with platform.store.read() as tx:
        epoch = tx.epochs.newest_delivered()
        settled = epoch is not None and not epoch.awaits_delivery
        leaves = tx.epochs.leaves(epoch.number) if epoch and settled else []
    seal = epoch.seal if epoch and epoch.seal else UNSEALED
    hotkeys = {uid: hotkey for hotkey, uid in epoch.metagraph.uids.items()} if epoch else {}
    return {
        "profile": platform.settings.profile,
        "netuid": platform.settings.netuid,
        "sealed": epoch is not None,
        "epoch": epoch and epoch.number,
        "revision": epoch.delivered_revision if epoch else 0,
        "uids": list(seal.weights),
        "weights": list(seal.weights.values()),
        "final_vector": seal.final_vector,
        "hotkey_weights": {
            to_ss58(hotkeys[uid]): weight for uid, weight in seal.weights.items() if uid != BURN_UID
        },
        "merkle_root": seal.merkle_root,
        "burn_outcome": BURN_UID in seal.weights,
        "leaves": [leaf.gateway_body() for leaf in leaves],
    }
