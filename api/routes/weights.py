"""The weights of the newest sealed epoch, in the shape that validators read from the gateway."""

import hashlib
import json
import uuid
from datetime import UTC, datetime, timedelta
from typing import Literal
from urllib.parse import urlsplit

from fastapi import APIRouter
from pydantic import BaseModel

from api.dependencies import PlatformParam
from prism_core.hotkeys import to_ss58
from prism_core.leaves import CHALLENGE_ID
from prism_core.metagraph import BURN_UID, Metagraph
from prism_core.submission import Json
from prism_core.weights import UNSEALED, Seal
from prism_resources.store.epochs import Epoch

FRESH_FOR = timedelta(seconds=720)
VERSIONS = {
    "protocol_version": "1.0",
    "emission_policy_version": "emission-shares.absolute.v1",
    "burn_policy_version": "burn-uid0.v1",
    "mapping_policy_version": "hotkey-to-uid.v1",
}

router = APIRouter()


class MetagraphIdentity(BaseModel):
    hash: str | None
    block: int | None
    uid_count: int
    burn_uid: int


class LeafBody(BaseModel):
    challenge_id: str
    miner_hotkey: str
    epoch: int
    score_or_absence: dict[Literal["score", "no_score"], dict[Literal["value", "reason"], int]]
    challenge_sig: str


class Weights(BaseModel):
    protocol_version: str
    emission_policy_version: str
    burn_policy_version: str
    mapping_policy_version: str
    profile: str
    netuid: int
    chain_endpoint: str
    sealed: bool
    epoch: int | None
    revision: int
    uids: list[int]
    weights: list[float]
    chain_domain_bytes: str
    final_vector: list[tuple[int, int]]
    hotkey_weights: dict[str, float]
    merkle_root: str
    burn_outcome: bool
    vector_id: str | None
    vector_digest: str | None
    metagraph_hash: str | None
    metagraph_block: int | None
    metagraph_identity: MetagraphIdentity
    emission_shares: dict[str, float]
    source_challenges: list[dict[str, str | float]]
    source_snapshots: list[dict[str, str]]
    source_outcomes: list[dict[str, str]]
    computed_at: datetime
    metagraph_updated_at: datetime
    expires_at: datetime
    leaves: list[LeafBody]


@router.get("/v1/weights/latest", response_model=Weights)
def latest_weights(platform: PlatformParam) -> Json:
    """The newest sealed epoch, with its signed leaves. Until someone wins, everything burns."""
    with platform.store.read() as tx:
        epoch = tx.epochs.newest_delivered()
        leaves = tx.epochs.leaves(epoch.number) if epoch and not epoch.awaits_delivery else []
    settings = platform.settings
    seal = epoch.seal if epoch and epoch.seal else UNSEALED
    metagraph = epoch.metagraph if epoch else None
    return {
        **VERSIONS,
        "profile": settings.profile,
        "netuid": settings.netuid,
        "chain_endpoint": _without_secrets(settings.chain_endpoint or ""),
        "sealed": epoch is not None,
        "epoch": epoch and epoch.number,
        "revision": epoch.delivered_revision if epoch else 0,
        **_vector(seal, metagraph, settings.netuid),
        **_identity(seal, epoch, settings.netuid),
        **_metagraph(metagraph),
        **_sources(seal, epoch),
        **_times(),
        "leaves": [leaf.gateway_body() for leaf in leaves],
    }


def _vector(seal: Seal, metagraph: Metagraph | None, netuid: int) -> Json:
    hotkeys = {each.uid: each.hotkey for each in metagraph.participants} if metagraph else {}
    vector = {"uids": list(seal.weights), "weights": list(seal.weights.values())}
    return {
        **vector,
        "chain_domain_bytes": _canonical({"netuid": netuid, **vector}),
        "final_vector": seal.final_vector,
        "hotkey_weights": {
            to_ss58(hotkeys[uid]): weight for uid, weight in seal.weights.items() if uid != BURN_UID
        },
        "merkle_root": seal.merkle_root,
        "burn_outcome": BURN_UID in seal.weights,
    }


def _identity(seal: Seal, epoch: Epoch | None, netuid: int) -> Json:
    if epoch is None:
        return {"vector_id": None, "vector_digest": None}
    digest = _digest([netuid, epoch.number, seal.merkle_root, seal.final_vector])
    return {"vector_id": str(uuid.UUID(digest[:32])), "vector_digest": digest}


def _metagraph(metagraph: Metagraph | None) -> Json:
    rows = sorted((each.uid, each.hotkey) for each in metagraph.participants) if metagraph else []
    digest, block = (_digest(rows), metagraph.block) if metagraph else (None, None)
    identity = {"hash": digest, "block": block, "uid_count": len(rows), "burn_uid": BURN_UID}
    return {"metagraph_hash": digest, "metagraph_block": block, "metagraph_identity": identity}


def _sources(seal: Seal, epoch: Epoch | None) -> Json:
    """A seal made here knows one challenge, which has the whole emission."""

    def each_challenge(**fields: object) -> list[Json]:
        return [{"challenge_id": CHALLENGE_ID, **fields}] if epoch else []

    return {
        "emission_shares": {CHALLENGE_ID: 1.0} if epoch else {},
        "source_challenges": each_challenge(emission_share=1.0),
        "source_snapshots": each_challenge(merkle_root=seal.merkle_root),
        "source_outcomes": each_challenge(outcome="accepted"),
    }


def _times() -> Json:
    """As at the gateway, these follow the request. Only the epoch shows that weights are stale."""
    now = datetime.now(UTC).replace(microsecond=0)
    return {"computed_at": now, "metagraph_updated_at": now, "expires_at": now + FRESH_FOR}


def _without_secrets(endpoint: str) -> str:
    """A provider's key may be in any part of a URL but its scheme, host and port."""
    url = urlsplit(endpoint)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}" if url.netloc else endpoint


def _canonical(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))


def _digest(document: object) -> str:
    return hashlib.sha256(_canonical(document).encode()).hexdigest()
