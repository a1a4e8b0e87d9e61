"""The emitter against any order of events, with faults in the gateway and between its writes."""

import contextlib
import tempfile
from pathlib import Path

import pytest
import sqlalchemy as sa
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from prism_core.errors import OperatorFault
from prism_core.lifecycle import TRAIN_SCRIPT
from prism_core.outcome import Score
from prism_core.submission import Labels
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_resources.store.schema import epochs, outbox
from prism_services.emission.leaves import compose_leaves, deliver_leaves, due_epoch
from prism_services.foundations.rounds import observe_chain
from prism_services.intake import accept
from prism_services.runs.steps import fail
from tests.support.rows import ALICE, BOB, CAROL, add_row

hotkeys = st.sampled_from([ALICE, BOB, CAROL])
values = st.sampled_from([0, 100_000, 200_000, 300_000])
crashes = st.none() | st.integers(0, 8)
LABELS = Labels(profile="dev", attested=True, contamination_checked=True, verified=True)


class Crash(BaseException):
    pass


class Gateway:
    """Keeps the last leaf for each epoch and hotkey, and fails when told to."""

    def __init__(self):
        self.leaves, self.posts_until_fault = {}, None

    def post(self, leaf):
        if self.posts_until_fault == 0:
            raise OperatorFault("the gateway is down")
        if self.posts_until_fault is not None:
            self.posts_until_fault -= 1
        self.leaves[leaf.epoch, leaf.hotkey] = leaf


class Emitter(RuleBasedStateMachine):
    @initialize(mode=st.sampled_from(["wta", "top3", "sig"]))
    def start(self, mode):
        self.scratch = tempfile.TemporaryDirectory()
        # A lease that has always lapsed, as after a crash it has.
        knobs = {"emission_mode": mode, "dev_epoch_seconds": 1e6, "emitter_lease_s": 1e-6}
        self.platform = Platform(Settings(home=Path(self.scratch.name), **knobs))
        self.gateway = self.platform.gateway = Gateway()
        self.store, self.chain = self.platform.store, self.platform.chain
        self.unfinished, self.failed, self.scored = [], [], {}
        self.assigned, self.closed = {}, {}
        self.chain.register(ALICE)
        self.chain.register(BOB)
        self.next_epoch(None)

    @contextlib.contextmanager
    def crashing_after(self, writes):
        """Once that many writes have committed, the process is dead and commits no more."""
        real = self.store.write

        @contextlib.contextmanager
        def write():
            nonlocal writes
            with real() as tx:
                yield tx
                if writes == 0:
                    raise Crash
            writes = writes and writes - 1

        self.store.write = write
        with contextlib.suppress(Crash, OperatorFault):
            yield
        del self.store.write

    @rule(hotkey=hotkeys)
    def submit(self, hotkey):
        self.chain.register(hotkey)
        with self.store.write() as tx:
            self.unfinished.append(add_row(tx, hotkey))

    @precondition(lambda self: self.unfinished)
    @rule(value=st.none() | values)
    def finish(self, value):
        submission_id = self.unfinished.pop(0)
        with self.store.write() as tx:
            row = tx.submissions.get(submission_id)
            if value is None:
                fail(tx, row, TRAIN_SCRIPT, "it crashed")
                self.failed.append(submission_id)
            else:
                tx.scores.record(
                    submission_id, Score(value), mode="benchmarks", labels=LABELS, sealed_loss=1.0
                )
                self.scored[submission_id] = (row.miner_hotkey, value)

    @precondition(lambda self: self.failed)
    @rule()
    def retry(self):
        self.unfinished.append(self.failed.pop())
        with self.store.write() as tx:
            accept.queue_again(tx, tx.submissions.get(self.unfinished[-1]))

    @precondition(lambda self: self.scored)
    @rule(data=st.data(), value=values)
    def rescore(self, data, value):
        submission_id = data.draw(st.sampled_from(list(self.scored)))
        with self.store.write() as tx:
            tx.scores.record(
                submission_id, Score(value), mode="benchmarks", labels=LABELS, sealed_loss=1.0
            )
        self.scored[submission_id] = (self.scored[submission_id][0], value)

    @rule(hotkey=hotkeys)
    def deregister(self, hotkey):
        self.chain.deregister(hotkey)

    @rule(crash=st.sampled_from([None, None, 0]))
    def next_epoch(self, crash):
        self.chain.advance()
        with self.crashing_after(crash):
            observe_chain(self.platform, self.platform.chain)

    @rule(crash=crashes, fault=st.none() | st.integers(0, 2))
    def emit(self, crash, fault):
        self.gateway.posts_until_fault = fault
        with self.crashing_after(crash):
            if epoch := due_epoch(self.platform.store):
                compose_leaves(self.platform, epoch.number)
                deliver_leaves(self.platform, self.platform.gateway, epoch.number)

    @rule(number=st.integers(0, 6))
    def backfill(self, number):
        self.gateway.posts_until_fault = None
        compose_leaves(self.platform, number)
        deliver_leaves(self.platform, self.platform.gateway, number)

    @rule()
    def recover_and_pay_the_best(self):
        observe_chain(self.platform, self.platform.chain)
        for _ in range(3):
            self.emit(None, None)
        assert due_epoch(self.platform.store) is None
        with self.store.read() as tx:
            epoch = tx.epochs.newest_delivered()
            assert epoch.number == self.chain.epoch()
        present = [
            (-v, hotkey)
            for hotkey, v in self.scored.values()
            if v and hotkey in epoch.metagraph.uids
        ]
        if self.platform.settings.emission_mode == "wta":
            winner = epoch.metagraph.uids[min(present)[1]] if present else 0
            assert epoch.seal.weights == {winner: 1.0}

    @invariant()
    def every_set_is_whole_and_a_closed_one_never_changes(self):
        with self.store.read() as tx:
            numbers = tx.connection.scalars(
                sa.select(epochs.c.epoch).where(epochs.c.revision > 0)
            ).all()
            for number in numbers:
                epoch, leaves = tx.epochs.find(number), tx.epochs.leaves(number)
                assert [leaf.hotkey for leaf in leaves] == sorted(epoch.metagraph.uids)
                landed = {
                    key[1]: leaf for key, leaf in self.gateway.leaves.items() if key[0] == number
                }
                assert landed.keys() <= epoch.metagraph.uids.keys()
                if not epoch.awaits_delivery:
                    assert landed == {leaf.hotkey: leaf for leaf in leaves}
                if number < max(numbers):
                    assert not epoch.awaits_delivery
                    assert self.closed.setdefault(number, (epoch, leaves)) == (epoch, leaves)

    @invariant()
    def a_score_is_assigned_to_one_epoch_for_good(self):
        with self.store.read() as tx:
            for score_id, number in tx.connection.execute(outbox.select()):
                if number is not None or score_id in self.assigned:
                    assert self.assigned.setdefault(score_id, number) == number

    def teardown(self):
        if hasattr(self, "store"):
            self.store.close()
            self.scratch.cleanup()


@pytest.mark.slow
def test_no_order_of_events_breaks_an_epoch():
    run_state_machine_as_test(Emitter, settings=settings(max_examples=40, stateful_step_count=40))
