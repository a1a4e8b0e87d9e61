"""Delivering leaves to a loopback gateway that verifies their signatures."""

import os
import subprocess
import sys
import threading

import pytest

from prism_core.errors import OperatorFault
from prism_core.outcome import Score
from prism_services.emission.leaves import LEASE, compose_leaves, deliver_leaves, due_epoch
from prism_services.foundations.rounds import observe_chain
from tests.fakes.gateway import FakeGateway
from tests.support.rows import ALICE, BOB, CAROL, add_scored

EMITTER = """
from prism_resources.platform import Platform
from prism_resources.settings import load_settings
from prism_services.emission.leaves import compose_leaves, deliver_leaves
platform = Platform(load_settings())
compose_leaves(platform, 1)
deliver_leaves(platform, platform.gateway, 1)
"""


@pytest.fixture
def gateway(make_platform):
    with FakeGateway(make_platform().signing_key.hotkey) as gateway:
        yield gateway


@pytest.fixture
def platform(make_platform, gateway):
    platform = make_platform(gateway_endpoint=gateway.url)
    for hotkey in (ALICE, BOB, CAROL):
        platform.chain.register(hotkey)
    platform.chain.advance()
    observe_chain(platform, platform.chain)
    add_scored(platform.store, ALICE, Score(5))
    return platform


def emit(platform):
    number = due_epoch(platform.store).number
    leaves = compose_leaves(platform, number)
    deliver_leaves(platform, platform.gateway, number)
    return [leaf.gateway_body() for leaf in leaves]


def cursor(platform):
    with platform.store.read() as tx:
        return getattr(tx.epochs.newest_delivered(), "number", None)


@pytest.mark.slow
def test_an_emitter_killed_mid_set_replays_the_identical_set(platform, gateway, monkeypatch):
    midway, killed = threading.Event(), threading.Event()

    def hold_the_third(body):
        if len(gateway.leaves) == 2:
            midway.set()
            killed.wait(120)
            return 503
        return None

    gateway.before = hold_the_third
    settings = {
        "PRISM_HOME": str(platform.home.root),
        "PRISM_DEV_EPOCH_SECONDS": "3600",
        "BASE_CHALLENGE_GATEWAY_ENDPOINT": gateway.url,
    }
    with subprocess.Popen([sys.executable, "-c", EMITTER], env={**os.environ, **settings}) as child:
        reached = midway.wait(120)
        child.kill()
    gateway.before = lambda body: None
    killed.set()
    assert reached and cursor(platform) is None
    sent = list(gateway.posts)

    # Meanwhile a better score arrives, a hotkey leaves and the epoch turns.
    add_scored(platform.store, BOB, Score(9))
    platform.chain.deregister(CAROL)
    platform.chain.advance()
    observe_chain(platform, platform.chain)
    with pytest.raises(OperatorFault, match="another emitter"):
        emit(platform)
    monkeypatch.setattr("prism_resources.store.leases.now_ms", lambda: 1 << 60)
    replayed = emit(platform)
    assert gateway.posts[len(sent) : 2 * len(sent)] == sent
    assert [gateway.leaves[1, body["miner_hotkey"]] for body in replayed] == replayed
    assert (len(replayed), cursor(platform)) == (4, 1)
    assert gateway.leaves[1, ALICE]["score_or_absence"] == {"score": {"value": 5}}

    assert (len(emit(platform)), cursor(platform)) == (3, 2)
    assert gateway.leaves[2, BOB]["score_or_absence"] == {"score": {"value": 9}}


def test_a_new_champion_posts_only_what_changed_and_the_old_one_first(platform, gateway):
    add_scored(platform.store, CAROL, Score(6))
    emit(platform)
    add_scored(platform.store, BOB, Score(9))
    emit(platform)
    assert [body["miner_hotkey"] for body in gateway.posts[4:]] == [CAROL, BOB]


def test_a_refused_leaf_leaves_the_cursor_and_frees_the_lease(platform, gateway):
    gateway.before = lambda body: 401 if body["miner_hotkey"] == BOB else None
    with pytest.raises(OperatorFault, match="401"):
        emit(platform)
    assert cursor(platform) is None
    gateway.before = lambda body: None
    assert (len(emit(platform)), cursor(platform)) == (4, 1)


def test_an_emitter_that_lost_its_lease_posts_no_more(platform, gateway, monkeypatch):
    def take_over(body):
        monkeypatch.setattr("prism_resources.store.leases.now_ms", lambda: 1 << 60)
        with platform.store.write() as tx:
            tx.leases.take(LEASE, "another", seconds=60)

    gateway.before = take_over
    with pytest.raises(OperatorFault, match="taken over"):
        emit(platform)
    assert (len(gateway.posts), cursor(platform)) == (1, None)
