"""The real SDK against a loopback node, and what `live` needs to start."""

import asyncio
import hashlib
import itertools
import socket
import sys
import threading
import time

import pytest

from prism_core.errors import OperatorFault
from prism_core.metagraph import Metagraph, Participant
from prism_core.recipe import DEV, LIVE, RECIPES
from prism_resources.chain.subtensor import SubtensorChain
from prism_resources.pin import stage_dev_pin
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from tests.fakes.subtensor import NETUID, FakeNode, NodeError

pytestmark = pytest.mark.slow

OWNER, ALICE, BOB, COLD, OTHER_COLD = (digit * 64 for digit in "1abcd")


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Epoch 7 began at block 1. Since then Bob has taken Alice's uid, and a coldkey has changed."""
    monkeypatch.setenv("BITTENSOR_RUNTIME_CACHE_DIR", str(tmp_path / "runtimes"))
    monkeypatch.setenv("BTCLI_TOKEN_SYMBOLS_CACHE", str(tmp_path / "symbols.json"))
    with FakeNode() as node:
        node.add_block({OWNER: COLD, ALICE: OTHER_COLD}, epoch=7)
        node.add_block({OWNER: OTHER_COLD, BOB: COLD})
        yield node


@pytest.fixture
def chain(node):
    return SubtensorChain(node.url, NETUID)


def test_participants_are_those_that_the_epoch_began_with(chain):
    assert chain.metagraph() == Metagraph(
        epoch=7,
        block=1,
        participants=[
            Participant(uid=0, hotkey=OWNER, coldkey=COLD),
            Participant(uid=1, hotkey=ALICE, coldkey=OTHER_COLD),
        ],
    )


def test_the_next_endpoint_is_asked_when_one_fails_and_is_then_asked_first(node):
    def refuse(method):
        refused.append(method)
        raise NodeError("too many requests")

    with FakeNode() as limited:
        limited.add_block({OWNER: COLD}, epoch=7)
        refused, limited.before = [], refuse
        chain = SubtensorChain(limited.url, NETUID, others=[node.url], timeout_s=5)
        assert chain.epoch() == 7
        tried = len(refused)
        assert chain.metagraph().epoch == 7 and len(refused) == tried > 0


def test_an_epoch_that_turns_between_any_two_calls_is_never_mixed(node, chain):
    epochs, began = itertools.count(8), {}

    def turn(method):
        epoch = next(epochs)
        began[epoch] = (len(node.blocks), {OWNER: 0, f"{epoch:064x}": 1})
        node.add_block(dict.fromkeys(began[epoch][1], COLD), epoch=epoch)

    node.before = turn
    metagraph = chain.metagraph()
    assert (metagraph.block, metagraph.uids) == began[metagraph.epoch]
    assert metagraph.epoch < max(began)


def test_an_epoch_counts_only_once_it_is_final(node, chain):
    node.add_block({OWNER: COLD, BOB: COLD}, epoch=8)
    node.unfinalised = 1
    assert (chain.epoch(), chain.metagraph().epoch) == (7, 7)
    node.unfinalised = 0
    assert (chain.epoch(), chain.metagraph().uids) == (8, {OWNER: 0, BOB: 1})


def test_a_large_subnet_comes_whole_and_in_order_of_uid(node, chain):
    hotkeys = [f"{number:064x}" for number in range(300)]  # the first is the all-zero key
    node.add_block(dict.fromkeys(hotkeys), epoch=8)
    expected = [Participant(uid=uid, hotkey=hotkey) for uid, hotkey in enumerate(hotkeys)]
    assert chain.metagraph().participants == expected


def test_the_epoch_alone_lists_no_hotkeys_and_hangs_up(node, chain):
    chain.epoch()
    assert node.hung_up.wait(5)
    node.calls.clear()
    assert chain.epoch() == 7
    assert not {"state_getKeysPaged", "state_getMetadata"} & set(node.calls)


def test_it_can_be_read_from_inside_an_event_loop(chain):
    async def read():
        return chain.epoch()

    assert asyncio.run(read()) == 7


@pytest.mark.parametrize("read", [SubtensorChain.epoch, SubtensorChain.metagraph])
def test_a_missing_subnet_is_not_epoch_0(node, read):
    with pytest.raises(OperatorFault, match=r"^the chain has no subnet 9: check BASE_NETUID"):
        read(SubtensorChain(node.url, 9))


def test_an_empty_expected_set_is_a_fault(node, chain):
    node.add_block({}, epoch=8)
    with pytest.raises(OperatorFault, match="no hotkeys at block 3"):
        chain.metagraph()


def test_a_pruned_block_is_a_fault_and_no_newer_one_stands_in(node, chain):
    node.pruned_below = 2
    assert chain.epoch() == 7
    with pytest.raises(OperatorFault, match=r"cannot read the chain: .*discarded"):
        chain.metagraph()


@pytest.mark.parametrize("failing", ["state_getMetadata", "state_getStorageAt"])
def test_a_nodes_error_is_an_operator_fault(node, chain, failing):
    def fail(method):
        if method == failing:
            raise NodeError("out of order")

    node.before = fail
    with pytest.raises(OperatorFault, match="out of order"):
        chain.metagraph()


def test_a_closed_port_is_an_operator_fault_that_shows_no_key():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        chain = SubtensorChain(f"ws://127.0.0.1:{reserved.getsockname()[1]}/hunter2", NETUID)
        with pytest.raises(OperatorFault, match="could not connect") as fault:
            chain.metagraph()
    assert "hunter2" not in str(fault.value)


def test_a_silent_node_times_out(node):
    done = threading.Event()
    node.before = lambda method: done.wait(30)
    chain = SubtensorChain(node.url, NETUID, timeout_s=0.2)
    started = time.monotonic()
    with pytest.raises(OperatorFault, match=r"did not answer in 0\.2 s"):
        chain.metagraph()
    assert time.monotonic() - started < 5
    done.set()


@pytest.mark.parametrize("endpoint", ["", "mainnet", "http://127.0.0.1", "ws://", "ws://[::1]:x"])
def test_a_malformed_endpoint_is_refused(endpoint):
    with pytest.raises(OperatorFault, match="BASE_CHAIN_ENDPOINT must be"):
        SubtensorChain(endpoint, NETUID)


def test_a_missing_sdk_names_the_extra(node, monkeypatch):
    monkeypatch.setitem(sys.modules, "bittensor.settings", None)
    with pytest.raises(OperatorFault, match=r"install PRISM with its \[chain\] extra"):
        SubtensorChain(node.url, NETUID)


def test_dev_takes_the_real_chain_when_one_is_named(make_platform, node):
    chain = make_platform(chain_endpoint=node.url, netuid=NETUID).chain
    assert (chain.epoch(), chain.welcome(BOB)) == (7, None)


def test_the_local_chain_tells_its_epoch(platform):
    platform.chain.advance()
    assert platform.chain.epoch() == platform.chain.metagraph().epoch == 1


def test_live_starts_with_a_pin_a_corpus_a_key_and_a_chain(tmp_path, dev_corpus, node, monkeypatch):
    stand_ins = {
        "automodel_content_sha256": DEV.automodel_content_sha256,
        "dataset_sha256": hashlib.sha256(dev_corpus.read_bytes()).hexdigest(),
        "val_rows": DEV.val_rows,
        "public_patches": {},
    }
    monkeypatch.setitem(RECIPES, "live", LIVE.model_copy(update=stand_ins))
    stage_dev_pin(tmp_path / "pin")
    (tmp_path / "key").write_bytes(bytes(range(32)))
    (tmp_path / "reviewer").write_text("a-key")
    platform = Platform(
        Settings(
            profile="live",
            home=tmp_path / "home",
            automodel_pin_dir=tmp_path / "pin",
            dataset_path=dev_corpus,
            challenge_sk_file=tmp_path / "key",
            chain_endpoint=node.url,
            netuid=NETUID,
            gateway_endpoint="dry-run",
            compute="local",
            openrouter_api_key_file=tmp_path / "reviewer",
            openrouter_url="http://127.0.0.1:9",
        )
    )
    platform.check()
    platform.store.close()
    assert platform.chain.metagraph().uids == {OWNER: 0, ALICE: 1}
