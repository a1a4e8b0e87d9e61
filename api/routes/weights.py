"""Serves the newest sealed epoch's weights, in the shape that validators read from the gateway."""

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
from prism_core.metagraph import BURN_UID
from prism_core.submission import Json
from prism_core.weights import UNSEALED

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
    """The weights of the seal that PRISM makes itself, in which it has the whole emission.

    `uids` ascend, `weights` are their shares, and `final_vector` pairs each uid with its share out
    of 65,535. Uid 0 burns its share, and `burn_outcome` says whether it has one. `hotkey_weights`
    maps SS58 addresses to shares, without uid 0. `revision` counts the versions of the epoch's
    leaves from 1. `leaves` are as posted to the gateway, and empty while newer ones are being
    delivered.

    Until an epoch is sealed, `sealed` is false, `revision` is 0 and uid 0 has all the weight. The
    fields that describe an epoch are then null or empty.

    `vector_digest` is the SHA-256 of `[netuid, epoch, merkle_root, final_vector]`, and `vector_id`
    is its first half as a UUID. `metagraph_hash` is the SHA-256 of `[[uid, hex hotkey]]` in order
    of uid. Both are of JSON without spaces. These and the `source_*` entries are PRISM's own, so do
    not compare them with a gateway's. `metagraph_block` is the block at which the epoch began.

    `chain_domain_bytes` is `{netuid, uids, weights}` as JSON text. `chain_endpoint` is cut to its
    scheme, host and port, and is empty for the local chain. `computed_at` and
    `metagraph_updated_at` are the time of the request, and `expires_at` is 720 s later, so judge
    staleness by `epoch`.
    """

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


@router.get("/v1/weights/latest")
def latest_weights(platform: PlatformParam) -> Weights:
    """Get the newest sealed epoch's weights and signed leaves. Until someone wins, all burns."""
    with platform.store.read() as tx:
        epoch = tx.epochs.newest_delivered()
        leaves = tx.epochs.leaves(epoch.number) if epoch and not epoch.awaits_delivery else []
    settings, netuid = platform.settings, platform.settings.netuid
    seal = epoch.seal if epoch and epoch.seal else UNSEALED
    uids, weights = list(seal.weights), list(seal.weights.values())
    hotkeys = {each.uid: each.hotkey for each in epoch.metagraph.participants} if epoch else {}
    digest = metagraph_hash = block = None
    if epoch:
        digest = _digest([netuid, epoch.number, seal.merkle_root, seal.final_vector])
        metagraph_hash, block = _digest(sorted(hotkeys.items())), epoch.metagraph.block
    # As at the gateway, the times follow the request. Only `epoch` shows that weights are stale.
    now = datetime.now(UTC).replace(microsecond=0)

    def each_challenge(**fields: object) -> list[Json]:
        """Lists the only challenge that a seal made here knows, which has the whole emission."""
        return [{"challenge_id": CHALLENGE_ID, **fields}] if epoch else []

    return Weights(
        **VERSIONS,
        profile=settings.profile,
        netuid=netuid,
        chain_endpoint=_without_secrets(settings.chain_endpoint or ""),
        sealed=epoch is not None,
        epoch=epoch.number if epoch else None,
        revision=epoch.delivered_revision if epoch else 0,
        uids=uids,
        weights=weights,
        chain_domain_bytes=_canonical({"netuid": netuid, "uids": uids, "weights": weights}),
        final_vector=seal.final_vector,
        hotkey_weights={to_ss58(hotkeys[u]): seal.weights[u] for u in uids if u != BURN_UID},
        merkle_root=seal.merkle_root,
        burn_outcome=BURN_UID in uids,
        vector_id=digest and str(uuid.UUID(digest[:32])),
        vector_digest=digest,
        metagraph_hash=metagraph_hash,
        metagraph_block=block,
        metagraph_identity=MetagraphIdentity(
            hash=metagraph_hash, block=block, uid_count=len(hotkeys), burn_uid=BURN_UID
        ),
        emission_shares={CHALLENGE_ID: 1.0} if epoch else {},
        source_challenges=each_challenge(emission_share=1.0),
        source_snapshots=each_challenge(merkle_root=seal.merkle_root),
        source_outcomes=each_challenge(outcome="accepted"),
        computed_at=now,
        metagraph_updated_at=now,
        expires_at=now + FRESH_FOR,
        leaves=[LeafBody.model_validate(leaf.gateway_body()) for leaf in leaves],
    )


def _without_secrets(endpoint: str) -> str:
    """Keeps only a URL's scheme, host and port, as a provider's key may be in any other part."""
    url = urlsplit(endpoint)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}" if url.netloc else endpoint


def _canonical(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))


def _digest(document: object) -> str:
    return hashlib.sha256(_canonical(document).encode()).hexdigest()
