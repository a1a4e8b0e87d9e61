import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prism_core.leaves import Leaf
from prism_core.outcome import SCORE_MAX, NoScore, Reason, Score
from prism_core.weights import UNSEALED, merkle_root, seal
from tests.prism_core.vectors import each_case, outcome_of


def decode(encoded):
    body, signature = encoded[6:-64], encoded[-64:]
    epoch, number = int.from_bytes(body[32:40], "little"), int.from_bytes(body[41:], "little")
    outcome = NoScore(Reason(number)) if body[40] else Score(number)
    return Leaf(body[:32].hex(), epoch, outcome, signature)


def subnet(scores):
    """Leaves with these scores, and uids that count up from the burn uid."""
    leaves = [Leaf(f"{uid:064x}", 7, Score(score), bytes(64)) for uid, score in enumerate(scores)]
    return leaves, {leaf.hotkey: uid for uid, leaf in enumerate(leaves)}


@each_case("leaves.json", "merkle_root")
def test_merkle_vectors(case, expected):
    leaves = [decode(bytes.fromhex(leaf)) for leaf in case["leaves_hex"]]
    assert merkle_root(leaves) == merkle_root(reversed(leaves)) == expected


@each_case("leaves.json", "aggregate")
def test_aggregate_vectors(case, expected):
    leaves = [Leaf(key, 7, outcome_of(told), bytes(64)) for key, told in case["leaves"].items()]
    sealed = seal(iter(leaves), case["uid_map"])
    assert list(sealed.weights) == expected["uids"]
    assert list(sealed.weights.values()) == expected["weights"]
    assert [list(pair) for pair in sealed.final_vector] == expected["final_vector"]
    assert sealed.merkle_root == merkle_root(leaves)


@settings(max_examples=50)
@given(st.lists(st.integers(0, SCORE_MAX), min_size=1, max_size=20).filter(any), st.data())
def test_weights_follow_scores_in_any_order_of_arrival(scores, data):
    leaves, uids = subnet(scores)
    sealed = seal(leaves, uids)
    shares = {uid: score / sum(scores) for uid, score in enumerate(scores) if score}
    assert sealed.weights == pytest.approx(shares, abs=1e-12)
    assert seal(data.draw(st.permutations(leaves)), uids) == sealed


def test_sums_are_compensated():
    """Added plainly, ten tenths fall short of one and every weight gains a last bit."""
    assert list(seal(*subnet([0] + [1] * 10)).weights.values()) == [0.1] * 10


def test_an_empty_epoch_burns_like_an_unsealed_one():
    sealed = seal([], {})
    assert sealed.weights == UNSEALED.weights == {0: 1.0}
    assert sealed.final_vector == UNSEALED.final_vector == [(0, 65535)]
    assert sealed.merkle_root != UNSEALED.merkle_root == ""


def test_two_leaves_for_one_hotkey_block_the_seal():
    leaves, uids = subnet([0, 5])
    with pytest.raises(ValueError, match="one leaf for each hotkey"):
        seal([*leaves, leaves[1]], uids)
