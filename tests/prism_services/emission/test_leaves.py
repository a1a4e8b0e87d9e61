import pytest

from prism_core.errors import OperatorFault
from prism_core.leaves import verify_leaf
from prism_core.outcome import NoScore, Reason, Score
from prism_core.submission import Labels
from prism_resources.gateway import Gateway
from prism_services.emission import leaves as emitter
from prism_services.emission.leaves import compose_leaves, deliver_leaves, due_epoch
from prism_services.foundations.rounds import current_round, observe_chain
from prism_services.scoring.score import architecture_of, register_architecture
from tests.fakes.gateway import FakeGateway
from tests.support import pipeline
from tests.support.rows import ALICE, BOB, CAROL, add_row, add_scored
from tests.support.toys import toy

ABSENT = NoScore(Reason.NOT_ATTEMPTED)
BURN, ALICE_WINS, BOB_WINS, CAROL_WINS = ({uid: 1.0} for uid in range(4))


@pytest.fixture
def platform(make_platform):
    """In epoch 1, which expects the owner, Alice and Bob."""
    platform = make_platform(round_epochs=2)
    for hotkey in (ALICE, BOB):
        platform.chain.register(hotkey)
    next_epoch(platform)
    return platform


def next_epoch(platform):
    platform.chain.advance()
    observe_chain(platform, platform.chain)


def emit(platform):
    number = due_epoch(platform.store).number
    leaves = compose_leaves(platform, number)
    return {leaf.hotkey: leaf for leaf in leaves}, deliver_leaves(
        platform, platform.gateway, number
    ).seal.weights


def test_everything_burns_until_someone_wins(platform):
    assert emit(platform)[1] == BURN
    add_scored(platform.store, ALICE, Score(0))
    add_scored(platform.store, BOB, NoScore(Reason.CHALLENGE_INTERNAL))
    assert emit(platform)[1] == BURN
    add_scored(platform.store, BOB, Score(1))
    assert emit(platform)[1] == BOB_WINS


def test_each_expected_hotkey_gets_one_leaf_that_verifies(platform):
    add_scored(platform.store, ALICE, Score(5))
    owner, leaves = platform.signing_key.hotkey, compose_leaves(platform, 1)
    expected = {owner: ABSENT, ALICE: Score(5), BOB: ABSENT}
    assert [(leaf.hotkey, leaf.outcome) for leaf in leaves] == sorted(expected.items())
    assert all(leaf.epoch == 1 and verify_leaf(owner, leaf) for leaf in leaves)


def test_the_winner_takes_all(platform):
    add_scored(platform.store, ALICE, Score(5))
    add_scored(platform.store, BOB, Score(6))
    leaves, weights = emit(platform)
    assert (leaves[ALICE].outcome, leaves[BOB].outcome, weights) == (Score(0), Score(6), BOB_WINS)


def test_a_win_carries_and_an_absence_does_not(platform):
    add_scored(platform.store, ALICE, Score(5))
    add_scored(platform.store, BOB, NoScore(Reason.CHALLENGE_INTERNAL))
    emit(platform)
    next_epoch(platform)
    leaves, weights = emit(platform)
    assert (leaves[ALICE].epoch, leaves[BOB].outcome, weights) == (2, ABSENT, ALICE_WINS)


def test_a_new_champion_refreshes_only_the_leaves_that_change(platform):
    add_scored(platform.store, ALICE, Score(5))
    before, _ = emit(platform)
    assert due_epoch(platform.store) is None
    add_scored(platform.store, BOB, Score(6))
    after, weights = emit(platform)
    assert {hotkey for hotkey in before if before[hotkey] != after[hotkey]} == {ALICE, BOB}
    assert (after[BOB].epoch, weights) == (1, BOB_WINS)


def test_a_closed_epoch_never_changes(platform):
    closed, _ = emit(platform)
    next_epoch(platform)
    emit(platform)
    add_scored(platform.store, ALICE, Score(5))
    assert compose_leaves(platform, 1) == list(closed.values())
    assert deliver_leaves(platform, platform.gateway, 1).seal.weights == BURN
    assert emit(platform)[1] == ALICE_WINS


def test_a_set_that_has_not_landed_is_replayed_first_and_unchanged(platform):
    stored = compose_leaves(platform, 1)
    add_scored(platform.store, ALICE, Score(5))
    next_epoch(platform)
    assert list(emit(platform)[0].values()) == stored
    assert emit(platform)[1] == ALICE_WINS


def test_a_leaf_that_is_refused_holds_up_neither_the_winner_nor_the_next_epoch(platform):
    add_scored(platform.store, ALICE, Score(5))
    with FakeGateway(platform.signing_key.hotkey) as server:
        platform.gateway = Gateway(server.url)
        server.before = lambda body: 400 if body["miner_hotkey"] == BOB else None
        for _ in range(2):  # it is tried again for as long as the epoch lasts
            with pytest.raises(OperatorFault, match=f"1 of 3 leaves were refused.*{BOB}"):
                emit(platform)
        assert (1, ALICE) in server.leaves and platform.duties.age_s("seal") is None
        next_epoch(platform)
        server.before = lambda body: 400 if body["epoch"] == 1 else None
        assert emit(platform)[1] == ALICE_WINS and due_epoch(platform.store) is None
        assert (2, BOB) in server.leaves and platform.duties.age_s("seal") < 60


def test_a_gateway_that_asks_for_patience_has_refused_nothing(platform):
    with FakeGateway(platform.signing_key.hotkey) as server:
        platform.gateway, server.before = Gateway(server.url), lambda body: 429
        with pytest.raises(OperatorFault, match="429"):
            emit(platform)
        next_epoch(platform)
        assert (due_epoch(platform.store).number, len(server.posts)) == (1, 1)


def test_a_hotkey_registered_mid_epoch_is_paid_from_the_next(platform):
    platform.chain.register(CAROL)
    observe_chain(platform, platform.chain)
    add_scored(platform.store, CAROL, Score(5))
    leaves, weights = emit(platform)
    assert (CAROL in leaves, weights, due_epoch(platform.store)) == (False, BURN, None)
    next_epoch(platform)
    assert emit(platform)[1] == CAROL_WINS


def test_a_champion_who_leaves_hands_over_to_the_runner_up(platform):
    add_scored(platform.store, ALICE, Score(6))
    add_scored(platform.store, BOB, Score(5))
    emit(platform)
    platform.chain.deregister(ALICE)
    next_epoch(platform)
    assert emit(platform)[1] == BOB_WINS


@pytest.mark.parametrize("stamp", [{"profile": "live"}, {"competition_id": "prism-v1"}])
def test_a_row_of_another_profile_or_competition_is_never_paid(platform, stamp):
    add_scored(platform.store, ALICE, Score(900), **stamp)
    assert emit(platform)[1] == BURN
    add_scored(platform.store, BOB, Score(1))
    next_epoch(platform)
    assert emit(platform)[1] == BOB_WINS


def test_a_round_keeps_its_seed_and_the_next_opens_with_a_fresh_one(platform):
    first = current_round(platform.store)
    next_epoch(platform)
    assert current_round(platform.store) == first
    next_epoch(platform)
    second = current_round(platform.store)
    assert (second.number, second.first_epoch, second.last_epoch) == (2, 3, 4)
    assert len(second.seed) == 32
    assert second.seed != first.seed


@pytest.mark.parametrize(("allowed", "weights"), [(False, BOB_WINS), (True, ALICE_WINS)])
def test_an_unattested_run_is_paid_only_if_allowed(platform, make_platform, allowed, weights):
    add_scored(platform.store, ALICE, Score(9), attested=False)
    add_scored(platform.store, BOB, Score(5))
    assert emit(make_platform(pay_unattested=allowed))[1] == weights


def test_a_champion_that_leaves_loses_the_share_and_gets_its_slot_back(platform):
    submission_id = add_scored(platform.store, ALICE, Score(9))
    other = add_scored(platform.store, BOB, Score(5))
    with platform.store.write() as tx:
        tx.slots.claim(ALICE, submission_id)
        tx.slots.claim(BOB, other)
    assert emit(platform)[1] == ALICE_WINS
    platform.chain.deregister(ALICE)
    next_epoch(platform)
    assert emit(platform)[1] == BOB_WINS
    with platform.store.read() as tx:
        assert [tx.slots.get(hotkey).state for hotkey in (ALICE, BOB)] == ["open", "registered"]


def test_top3_pays_the_runner_up_half_its_score(platform, make_platform):
    add_scored(platform.store, ALICE, Score(600))
    add_scored(platform.store, BOB, Score(400))
    assert emit(make_platform(emission_mode="top3"))[1] == {1: 0.75, 2: 0.25}


def test_the_first_to_score_with_some_model_code_gets_the_owners_cut(platform, make_platform):
    for hotkey, value, notes in ((ALICE, 100, "first"), (BOB, 1000, "trained for longer")):
        submission_id = pipeline.submit(platform, toy(files={"NOTES.md": notes}), hotkey)
        digest = architecture_of(platform, submission_id)
        with platform.store.write() as tx:
            labels = Labels(profile="dev", attested=True, verified=True)
            tx.scores.record(
                submission_id, Score(value), mode="benchmarks", labels=labels, sealed_loss=1.0
            )
            register_architecture(tx, submission_id, digest)
    assert emit(make_platform(owner_arch_credit_bps=2500))[1] == {1: 0.25, 2: 0.75}


def test_under_sig_a_run_that_was_not_checked_for_contamination_burns_all(platform, make_platform):
    add_scored(platform.store, ALICE, Score(600))
    assert emit(make_platform(emission_mode="sig"))[1] == BURN


def meanwhile(monkeypatch, change, times=1):
    """Calls `change` after each of the first drafts is computed, and before it is stored."""
    computed, emit_epoch = [], emitter.emit_epoch

    def overtaken(*arguments, **options):
        computed.append(emit_epoch(*arguments, **options))
        if len(computed) <= times:
            change()
        return computed[-1]

    monkeypatch.setattr(emitter, "emit_epoch", overtaken)
    return computed


def rescore(tx, id, value, sealed_loss=1.0):
    labels = tx.submissions.get(id).labels
    tx.scores.record(id, Score(value), mode="benchmarks", labels=labels, sealed_loss=sealed_loss)


OVERTAKING = {
    "a better score": lambda tx, alice, bob: rescore(tx, bob, 7),
    "a failed audit": lambda tx, alice, bob: rescore(tx, alice, 0),
    "a new sealed loss": lambda tx, alice, bob: rescore(tx, alice, 6, sealed_loss=2.0),
    "a retry": lambda tx, alice, bob: tx.submissions.update(alice, score_id=None),
}


@pytest.mark.parametrize("change", OVERTAKING.values(), ids=OVERTAKING)
def test_what_lands_while_the_leaves_are_signed_is_in_them(platform, monkeypatch, change):
    ids = add_scored(platform.store, ALICE, Score(6)), add_scored(platform.store, BOB, Score(5))

    def land():
        with platform.store.write() as tx:
            change(tx, *ids)

    meanwhile(monkeypatch, land)
    assert emit(platform)[1] == BOB_WINS
    assert due_epoch(platform.store) is None


def test_a_second_emitter_that_finishes_first_is_not_overwritten(platform, monkeypatch):
    add_scored(platform.store, ALICE, Score(5))
    first = []
    meanwhile(monkeypatch, lambda: first.extend(compose_leaves(platform, 1)))
    assert compose_leaves(platform, 1) == first
    assert due_epoch(platform.store).revision == 1


def test_an_epoch_that_closes_while_its_leaves_are_signed_gets_none(platform, monkeypatch):
    add_scored(platform.store, ALICE, Score(5))
    meanwhile(monkeypatch, lambda: (next_epoch(platform), emit(platform)))
    assert compose_leaves(platform, 1) == []


def test_a_store_that_never_rests_is_still_paid_by_its_latest_scores(platform, monkeypatch):
    values = iter(range(6, 100))
    add_scored(platform.store, ALICE, Score(5))
    meanwhile(
        monkeypatch, lambda: add_scored(platform.store, BOB, Score(next(values))), emitter.DRAFTS
    )
    assert emit(platform)[0][BOB].outcome == Score(5 + emitter.DRAFTS)


def test_a_submission_that_arrives_meanwhile_costs_no_second_draft(platform, monkeypatch):
    def arrive():
        with platform.store.write() as tx:
            tx.runs.open(add_row(tx, BOB), backend="local", launch_round=1)

    add_scored(platform.store, ALICE, Score(5))
    drafts = meanwhile(monkeypatch, arrive)
    assert (emit(platform)[1], len(drafts)) == (ALICE_WINS, 1)


def test_under_sig_a_new_run_of_a_contender_costs_a_second_draft(
    platform, make_platform, monkeypatch
):
    def run_again():
        with platform.store.write() as tx:
            tx.runs.open(id, backend="local", launch_round=1)

    id = add_scored(platform.store, ALICE, Score(5), checked=True)
    drafts = meanwhile(monkeypatch, run_again)
    emit(make_platform(emission_mode="sig"))
    assert len(drafts) == 2
