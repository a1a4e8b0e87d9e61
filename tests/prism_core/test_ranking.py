"""The order of pay, in every mode and for everything that ranks."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prism_core.emission import ScoreRow, Standing
from prism_core.emission.credit import best_rows
from prism_core.outcome import Score
from prism_core.ranking import LOSS_MARGIN, Rank, is_within_margin, pay_order, score_key
from prism_services.emission.contenders import contenders_of
from prism_services.emission.leaves import compose_leaves
from prism_services.foundations.rounds import observe_chain
from prism_services.reporting.leaderboard import standings
from tests.prism_core.test_emission import SINK, A, B, C, emit, paid
from tests.support.rows import add_scored

ranks = st.lists(
    st.builds(
        Rank,
        st.integers(9900, 10_200).map(lambda n: n / 1e4),
        st.integers(1, 5),
        st.text(max_size=2),
    ),
    max_size=12,
    unique_by=lambda rank: rank.hotkey,
)


def ordered(entries, margin=LOSS_MARGIN):
    return pay_order(entries, lambda rank: rank, margin)


@given(ranks)
def test_the_order_is_the_rule_applied_again_and_again(entries):
    left, expected = list(entries), []
    while left:
        lowest = min(rank.loss for rank in left)
        front = (rank for rank in left if is_within_margin(rank.loss, lowest, LOSS_MARGIN))
        expected.append(min(front, key=lambda rank: score_key(*rank[1:])))
        left.remove(expected[-1])
    assert ordered(entries) == ordered(entries[::-1]) == expected
    for at, above in enumerate(expected):
        assert all(above.loss <= below.loss * 1.00501 for below in expected[at:])


@given(ranks)
def test_with_equal_losses_or_a_margin_of_one_the_scores_decide(entries):
    by_score = sorted(entries, key=lambda rank: score_key(*rank[1:]))
    far_apart = [rank._replace(loss=rank.loss**200) for rank in by_score]
    assert ordered(far_apart[::-1], margin=1) == far_apart
    level = [rank._replace(loss=1.0) for rank in by_score]
    assert ordered(level[::-1]) == level


def test_a_loss_just_on_the_margin_is_inside_it():
    assert is_within_margin(1.005, 1.0, 0.005) and not is_within_margin(1.0051, 1.0, 0.005)


def entry(hotkey, score, loss, **more):
    return ScoreRow(hotkey, Score(score), True, None, hotkey, loss, True, **more)


FIELD = [entry(A, 400_000, 1.0), entry(B, 480_000, 1.02), entry(C, 410_000, 1.004)]


def test_leaves_keep_the_specs_values_in_the_new_order():
    assert paid(emit(FIELD)) == {C: 410_000}
    assert paid(emit(FIELD, mode="top3")) == {C: 410_000, A: 200_000, B: 120_000}
    assert paid(emit(FIELD, margin=1)) == {B: 480_000}


def test_a_hotkey_is_paid_for_its_better_model_and_not_for_its_table():
    assert paid(emit([entry(A, 400_000, 1.0), entry(A, 480_000, 1.1)])) == {A: 400_000}


def test_under_sig_a_table_holds_neither_the_crown_nor_a_place_on_the_frontier():
    field = [FIELD[0], entry(B, 480_000, 1.02, axes={"g2": 0.9}), FIELD[2]]
    shares = {C: 500_000, A: 150_000, B: 100_000, SINK: 250_000}
    assert paid(emit(field, mode="sig")) == shares
    dethroned = emit(field, mode="sig", previous=Standing(champion=B, champion_submission=B))
    assert (dethroned.standing.champion, dethroned.standing.displaced) == (C, True)
    held = emit(field, mode="sig", previous=Standing(champion=A, champion_submission=A))
    assert held.standing.champion == A


@pytest.mark.parametrize(("margin", "least", "most"), [(LOSS_MARGIN, 0.95, 1), (1, 0, 0.4)])
def test_a_model_3_percent_better_than_twenty_rivals_is_paid(margin, least, most):
    """Seeds move a loss by 0.6% at most, and G2 by 1.2 points. 3% of loss buys about 1.2 too."""
    rng, wins = random.Random(16), 0
    for _ in range(2000):
        field = [
            entry(str(n), round(rng.gauss(score, 12_000)), round(loss * rng.gauss(1, 0.006), 4))
            for n, (score, loss) in enumerate([(412_000, 0.97), *[(400_000, 1.0)] * 20])
        ]
        wins += next(iter(best_rows(field, margin))) == "0"
    assert least <= wins / 2000 <= most


def test_the_leaderboard_is_in_the_order_that_pay_follows(platform):
    rng, hotkeys = random.Random(15), [f"{n:02x}" * 32 for n in range(1, 31)]
    for hotkey in hotkeys:
        if rng.random() < 0.8:
            platform.chain.register(hotkey)
        loss = rng.choice([None, 1.0, 1.003, 1.006, 1.009])
        add_scored(platform.store, hotkey, Score(rng.randrange(4)), sealed_loss=loss)
    platform.chain.advance()
    metagraph = observe_chain(platform, platform.chain)
    compose_leaves(platform, metagraph.epoch)
    with platform.store.read() as tx:
        rows = contenders_of(platform.settings, tx, metagraph.epoch)
        listed = [row.miner_hotkey for row in standings(platform.settings, tx)]
    in_pay = list(best_rows((row for row in rows if row.hotkey in metagraph.uids), LOSS_MARGIN))
    assert 10 < len(in_pay) < len(listed) and listed[: len(in_pay)] == in_pay
