import hashlib
import json
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from prism_core.hotkeys import to_ss58
from prism_core.leaves import sign_leaf
from prism_core.metagraph import Metagraph, Participant
from prism_core.outcome import Score
from prism_core.weights import merkle_root, seal
from tests.api.client import Client

OWNER, ALICE, BOB = (digit * 64 for digit in "1ab")
UIDS = {OWNER: 0, BOB: 2, ALICE: 5}
TIMES = ("computed_at", "metagraph_updated_at", "expires_at")
ALWAYS = {
    "protocol_version": "1.0",
    "emission_policy_version": "emission-shares.absolute.v1",
    "burn_policy_version": "burn-uid0.v1",
    "mapping_policy_version": "hotkey-to-uid.v1",
    "profile": "dev",
    "netuid": 100,
    "chain_endpoint": "",
}


def latest(client):
    """Without the times, which follow the request."""
    body = client.get("/v1/weights/latest").json()
    computed, updated, expires = (datetime.fromisoformat(body.pop(name)) for name in TIMES)
    assert abs(datetime.now(UTC) - computed) < timedelta(seconds=30)
    assert (updated, expires) == (computed, computed + timedelta(seconds=720))
    return body


def store_leaves(platform, scores, *, delivered=True):
    participants = [Participant(uid=uid, hotkey=hotkey) for hotkey, uid in UIDS.items()]
    key = platform.signing_key
    leaves = [sign_leaf(key, each, 7, Score(scores.get(each, 0))) for each in sorted(UIDS)]
    with platform.store.write() as tx:
        tx.epochs.add(Metagraph(epoch=7, block=2520, participants=participants))
        tx.epochs.revise(tx.epochs.find(7), leaves)
        if delivered:
            tx.epochs.mark_delivered(tx.epochs.find(7), seal(leaves, UIDS))
    return leaves


def sha256(text):
    return hashlib.sha256(text.replace(" ", "").encode()).hexdigest()


def test_the_shape_before_any_seal(client, platform):
    store_leaves(platform, {ALICE: 1}, delivered=False)
    assert latest(client) == {
        **ALWAYS,
        **dict.fromkeys(["epoch", "vector_id", "vector_digest"]),
        **dict.fromkeys(["metagraph_hash", "metagraph_block"]),
        **{name: [] for name in ("source_challenges", "source_snapshots", "source_outcomes")},
        "sealed": False,
        "revision": 0,
        "uids": [0],
        "weights": [1.0],
        "final_vector": [[0, 65535]],
        "chain_domain_bytes": '{"netuid":100,"uids":[0],"weights":[1.0]}',
        "hotkey_weights": {},
        "merkle_root": "",
        "burn_outcome": True,
        "emission_shares": {},
        "metagraph_identity": {"hash": None, "block": None, "uid_count": 0, "burn_uid": 0},
        "leaves": [],
    }


def test_the_shape_of_a_sealed_epoch(client, platform):
    leaves = store_leaves(platform, {ALICE: 3, BOB: 1})
    root, vector = merkle_root(leaves), [[2, 16384], [5, 49151]]
    digest = sha256(json.dumps([100, 7, root, vector]))
    members = sha256(json.dumps([[0, OWNER], [2, BOB], [5, ALICE]]))
    assert latest(client) == {
        **ALWAYS,
        "sealed": True,
        "epoch": 7,
        "revision": 1,
        "uids": [2, 5],
        "weights": [0.25, 0.75],
        "final_vector": vector,
        "chain_domain_bytes": '{"netuid":100,"uids":[2,5],"weights":[0.25,0.75]}',
        "hotkey_weights": {to_ss58(BOB): 0.25, to_ss58(ALICE): 0.75},
        "merkle_root": root,
        "burn_outcome": False,
        "emission_shares": {"prism": 1.0},
        "vector_id": str(uuid.UUID(digest[:32])),
        "vector_digest": digest,
        "metagraph_hash": members,
        "metagraph_block": 2520,
        "metagraph_identity": {"hash": members, "block": 2520, "uid_count": 3, "burn_uid": 0},
        "source_challenges": [{"challenge_id": "prism", "emission_share": 1.0}],
        "source_snapshots": [{"challenge_id": "prism", "merkle_root": root}],
        "source_outcomes": [{"challenge_id": "prism", "outcome": "accepted"}],
        "leaves": [leaf.gateway_body() for leaf in leaves],
    }


def test_an_epoch_without_a_winner_is_sealed_and_burns(client, platform):
    store_leaves(platform, {})
    body = latest(client)
    assert (body["sealed"], body["burn_outcome"], body["hotkey_weights"]) == (True, True, {})


def test_the_old_seal_stands_without_leaves_while_a_new_set_is_on_its_way(client, platform):
    store_leaves(platform, {ALICE: 1})
    before = latest(client)
    store_leaves(platform, {BOB: 1}, delivered=False)
    assert latest(client) == {**before, "leaves": []}


@pytest.mark.parametrize(
    ("endpoint", "shown"),
    [("local", "local"), ("wss://me:key@127.0.0.1:9944/key?key=1", "wss://127.0.0.1:9944")],
)
def test_the_chain_endpoint_is_shown_without_its_secrets(make_platform, endpoint, shown):
    assert latest(Client(make_platform(chain_endpoint=endpoint)))["chain_endpoint"] == shown
