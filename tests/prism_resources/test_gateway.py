import threading
import time

import httpx
import pytest

from prism_core.errors import OperatorFault
from prism_core.leaves import sign_leaf
from prism_core.outcome import NoScore, Reason, Score
from prism_core.sr25519 import Keypair
from prism_resources.gateway import Gateway
from tests.fakes.gateway import HANG_UP, FakeGateway

KEY = Keypair.from_key_file(bytes(range(32)))
ALICE, BOB = "aa" * 32, "bb" * 32
LEAF = sign_leaf(KEY, ALICE, 7, Score(5))


@pytest.fixture
def server():
    with FakeGateway(KEY.hotkey) as server:
        yield server


@pytest.fixture
def gateway(server):
    gateway = Gateway(server.url)
    yield gateway
    gateway.close()


def fail_with(server, *statuses):
    faults = iter(statuses)
    server.before = lambda body: next(faults, None)


def test_scores_and_absences_land_over_one_connection(server, gateway):
    absence = sign_leaf(KEY, BOB, 7, NoScore(Reason.CHALLENGE_INTERNAL))
    gateway.post(LEAF)
    gateway.post(absence)
    assert server.leaves == {(7, ALICE): LEAF.gateway_body(), (7, BOB): absence.gateway_body()}
    assert len(server.connections) == 1


def test_a_repeated_leaf_is_a_success_and_a_changed_one_supersedes(server, gateway):
    gateway.post(LEAF)
    gateway.post(sign_leaf(KEY, ALICE, 7, Score(5)))
    assert (len(server.posts), server.leaves) == (2, {(7, ALICE): LEAF.gateway_body()})
    gateway.post(changed := sign_leaf(KEY, ALICE, 7, Score(6)))
    assert server.leaves == {(7, ALICE): changed.gateway_body()}


def test_three_faults_are_retried_with_growing_pauses(server, gateway, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    fail_with(server, 503, HANG_UP, 500)
    gateway.post(LEAF)
    assert server.posts == [LEAF.gateway_body()] * 4
    assert list(server.leaves) == [(7, ALICE)]
    assert pauses == pytest.approx([0.05, 0.1, 0.15])


@pytest.mark.parametrize(("last", "cause"), [(503, "HTTP 503"), (HANG_UP, "disconnected")])
def test_a_fourth_fault_is_reported(server, gateway, last, cause):
    fail_with(server, 500, 500, 500, last)
    with pytest.raises(OperatorFault, match=f"{ALICE} for epoch 7 in 4 tries: .*{cause}"):
        gateway.post(LEAF)
    assert (len(server.posts), server.leaves) == (4, {})


def test_a_silent_gateway_times_out(server):
    done = threading.Event()
    server.before = lambda body: done.wait(10) and None
    with pytest.raises(OperatorFault, match="Timeout"):
        Gateway(server.url, timeout_s=0.05).post(LEAF)
    done.set()


@pytest.mark.parametrize("status", [200, 307, 400, 404, 422, 429])
def test_any_other_status_is_neither_retried_nor_followed(server, gateway, status):
    fail_with(server, status)
    with pytest.raises(OperatorFault, match=f"refused .* HTTP {status}"):
        gateway.post(LEAF)
    assert len(server.posts) == 1


def test_a_leaf_signed_by_another_key_is_refused_in_the_gateways_words(server, gateway):
    with pytest.raises(OperatorFault, match=r"401.*bad signature"):
        gateway.post(sign_leaf(Keypair.from_key_file(bytes([9] * 32)), ALICE, 7, Score(5)))
    assert server.leaves == {}


def test_a_path_in_the_endpoint_is_kept(server):
    with pytest.raises(OperatorFault, match="no route /base/v1/weights/raw"):
        Gateway(f"{server.url}/base/").post(LEAF)


@pytest.mark.parametrize(
    ("change", "status"),
    [({"note": 1}, 422), ({"epoch": 8}, 401), ({"challenge_id": "other"}, 404),
     ({"miner_hotkey": "aa"}, 400)],
)  # fmt: skip
def test_the_stand_in_is_as_strict_as_the_gateway(server, change, status):
    response = httpx.post(f"{server.url}/v1/weights/raw", json=LEAF.gateway_body() | change)
    assert (response.status_code, server.leaves) == (status, {})


def test_the_platform_has_a_gateway_only_where_one_is_named(make_platform, server):
    assert make_platform().gateway is None
    assert make_platform(gateway_endpoint="dry-run").gateway is None
    make_platform(gateway_endpoint=server.url).gateway.post(LEAF)
    assert list(server.leaves) == [(7, ALICE)]


@pytest.mark.parametrize(
    "url",
    ["dryrun", "localhost:80", "ftp://localhost", "http://", "http://localhost:x", "http://a b",
     "http://a..b", "http://localhost:70000", "http://localhost/?a=1"],
)  # fmt: skip
def test_a_malformed_endpoint_is_refused(url):
    with pytest.raises(OperatorFault, match="BASE_CHALLENGE_GATEWAY_ENDPOINT must be"):
        Gateway(url)


def test_a_malformed_endpoint_shows_at_start(make_platform):
    with pytest.raises(OperatorFault, match="BASE_CHALLENGE_GATEWAY_ENDPOINT must be"):
        make_platform(gateway_endpoint="dryrun").check()
