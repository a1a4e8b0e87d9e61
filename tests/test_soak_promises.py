"""The soak's checks can fail."""

import random
from types import SimpleNamespace

import pytest

from benchmarks.soak import promises
from benchmarks.soak.memory import SAMPLES, Memory
from benchmarks.soak.miners import Crowd
from benchmarks.soak.stage import MARKS
from prism_services.emission.leaves import compose_leaves
from prism_services.foundations.rounds import observe_chain
from tests.support.pipeline import submit

pytestmark = pytest.mark.slow


def crowd_of(count):
    recordings = [SimpleNamespace(model="")] * 3
    return Crowd(random.Random(0), count, recordings, url="http://127.0.0.1:9", receiver="").miners


def test_a_paid_liar_and_a_failure_that_never_came_are_breaches():
    miners = crowd_of(5)
    posts = [
        {"epoch": 0, "miner_hotkey": miner.keypair.hotkey, "score_or_absence": {"score": value}}
        for miner in miners
        for value in ({"value": 0}, {"value": 1})
    ]
    assert len(list(promises.no_liar_is_paid(posts, miners))) == 2
    assert len(list(promises.the_failed_sent_again(miners))) == 1


def test_an_entry_without_its_outcome_or_its_slot_is_a_breach(platform):
    [miner] = crowd_of(1)
    id = submit(platform, miner.bundle(), miner.keypair.hotkey)
    with platform.store.write() as tx:
        assert "stored and not accepted" in next(promises.one_outcome_each(tx, [miner], [1, 1]))
        miner.accepted[id] = miner.bundle()
        assert "is queued with None" in next(promises.one_outcome_each(tx, [miner], [1, 1]))
        assert list(promises.one_slot_each(tx, [miner])) == []
        miner.accepted["another"] = miner.bundle(1)
        assert len(list(promises.one_slot_each(tx, [miner]))) == 1

        tx.runs.open(id, backend="lium", order="", launch_round=1)
        breaches = promises.no_pod_left(tx, live=["a"], paid_for=["a", "b", "b"])
        assert [text.split()[-1] for text in breaches] == ["exists", "released", "times"]


def test_a_leaf_that_is_missing_or_other_at_the_gateway_is_a_breach(platform):
    observe_chain(platform, platform.chain)
    [leaf] = compose_leaves(platform, 0)
    body = leaf.gateway_body()

    def breaches(posted, epochs=range(1), **excuses):
        with platform.store.read() as tx:
            return "".join(promises.one_leaf_each(tx, posted, epochs, **excuses))

    assert breaches({(0, leaf.hotkey): body}) == ""
    assert "0 at the gateway" in breaches({})
    assert "0 at the gateway" in breaches({}, outage=range(1), refused=(1, leaf.hotkey))
    assert breaches({}, refused=(0, leaf.hotkey)) == ""
    assert "other leaves" in breaches({(0, leaf.hotkey): {**body, "epoch": 1}})
    assert "never seen" in breaches({(0, leaf.hotkey): body}, range(2))


@pytest.mark.parametrize(("pid", "rss", "count"), [(1, 109, 0), (1, 111, 12), (2, 100, 1)])
def test_memory_may_neither_grow_nor_be_reset_by_a_restart(pid, rss, count):
    memory = Memory()
    for each, size in [(1, 100)] * SAMPLES + [(pid, rss)] * SAMPLES:
        held = SimpleNamespace(rss=size, shared=0)
        process = SimpleNamespace(pid=each, memory_info=lambda held=held: held)
        memory.sample(dict.fromkeys(MARKS, process))
    assert len(list(memory.broken())) == count
