import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prism_core.emission import ScoreRow, Standing, emit_epoch
from prism_core.emission.credit import by_value, leaf_value
from prism_core.outcome import SCORE_MAX, NoScore, Reason, Score
from tests.conformance.emission import FUNCTIONS
from tests.prism_core.vectors import load

SINK, A, B, C, D = HOTKEYS = [digit * 64 for digit in "0abcd"]
UIDS = {hotkey: uid for uid, hotkey in enumerate(HOTKEYS)}
GONE = "f" * 64
ABSENT = NoScore(Reason.NOT_ATTEMPTED)


def emit(rows, uids=UIDS, **options):
    defaults = {"mode": "wta", "owner_bps": 0, "arch_owners": {}, "previous": None, "now_ms": 0}
    return emit_epoch(rows, uids, **defaults | options)


def row(hotkey, score, arch_id=None):
    return ScoreRow(hotkey, Score(score), True, arch_id)


def paid(emission):
    return {key: value for key, leaf in emission.outcomes.items() if (value := leaf_value(leaf))}


@pytest.mark.parametrize("case", load("emission.json"), ids=lambda case: case["name"])
def test_vectors_match_exactly_unless_they_pin_a_defect(case):
    result = FUNCTIONS[case["function"]](case["input"])
    if "quirk" in case["name"]:
        assert result != case["expected"]
    else:
        assert result == case["expected"]


def test_importing_emission_does_not_import_numpy():
    check = "import sys, prism_core.emission.variance; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_ranking_is_by_score_then_hotkey():
    assert by_value({C: Score(5), B: Score(5), D: Score(9), A: Score(0)}) == [D, B, C]


def test_a_champion_who_has_left_does_not_block_the_runner_up():
    emission = emit([row(A, 9), row(B, 5), row(C, 4)], {B: 1, C: 2, D: 3})
    assert emission.outcomes == {B: Score(5), C: Score(0), D: ABSENT}
    assert (emission.standing, emission.warnings) == (None, [])


def test_the_cut_adds_to_the_owners_own_leaf():
    rows = [row(A, 1000, "x"), row(B, 800)]
    assert paid(emit(rows, mode="top3", owner_bps=1000, arch_owners={"x": B})) == {A: 900, B: 500}


def test_the_cut_follows_the_winning_row_and_is_at_most_half():
    rows = [row(A, 1000, "x"), row(A, 999, "y")]
    assert paid(emit(rows, owner_bps=9000, arch_owners={"x": B, "y": C})) == {A: 500, B: 500}


def test_a_departed_owners_cut_burns():
    emission = emit([row(A, 1000, "x")], owner_bps=1000, arch_owners={"x": GONE})
    assert (paid(emission), emission.warnings) == ({SINK: 100, A: 900}, [])


@pytest.mark.parametrize(
    ("uids", "why"), [({A: 1, B: 2}, "not in the metagraph"), ({A: 1, B: 0}, "score of its own")]
)
def test_the_burn_leaf_is_skipped_aloud_when_uid_0_cannot_take_it(uids, why):
    emission = emit([row(A, 1000, "x"), row(B, 5)], uids, owner_bps=1000, arch_owners={"x": GONE})
    assert paid(emission) == {A: 900}
    assert why in emission.warnings[0]


miners = st.sampled_from([A, B, C, D, GONE])
score_rows = st.lists(
    st.builds(
        ScoreRow,
        hotkey=miners,
        outcome=st.builds(Score, st.sampled_from([0, 1, 700, 900]))
        | st.just(NoScore(Reason.TIMEOUT)),
        weight_eligible=st.sampled_from([True, True, False]),
        arch_id=st.sampled_from(["x", "y", None]),
        submission_id=st.text("012", min_size=2, max_size=2),
        contamination_checked=st.sampled_from([True] * 9 + [False]),
        axes=st.dictionaries(st.sampled_from(["g1", "g2"]), st.sampled_from([0.1, 0.2])),
    ),
    max_size=8,
    unique_by=lambda row: row.submission_id,
)
options = st.fixed_dictionaries(
    {
        "owner_bps": st.integers(0, 6000),
        "arch_owners": st.fixed_dictionaries({"x": miners, "y": miners}),
        "now_ms": st.integers(0, 200 * 86_400_000),
        "previous": st.none()
        | st.builds(
            Standing,
            champion=miners,
            crowned_at_ms=st.just(0),
            shares_bps=st.dictionaries(miners, st.integers(101, 2000)),
        ),
    }
)
quick = settings(max_examples=50, derandomize=True, deadline=None)


@quick
@given(score_rows, st.sets(miners))
def test_winner_take_all_pays_only_the_best_member(rows, members):
    emission = emit(rows, {hotkey: uid for uid, hotkey in enumerate(sorted(members))})
    payable = sorted((-r.credit, r.hotkey) for r in rows if r.hotkey in members and r.credit)
    assert [(-value, key) for key, value in paid(emission).items()] == payable[:1]


@quick
@given(score_rows, st.sampled_from(["wta", "top3", "sig"]), options, st.randoms())
def test_each_member_gets_one_outcome_whatever_the_order_of_rows(rows, mode, options, random):
    emission = emit(rows, mode=mode, **options)
    assert list(emission.outcomes) == HOTKEYS
    assert emit(rows, mode=mode, **options) == emission
    assert emit(random.sample(rows, len(rows)), mode=mode, **options) == emission


@quick
@given(score_rows, options)
def test_sig_accounts_for_the_whole_emission(rows, options):
    emission = emit(rows, mode="sig", **options)
    assert sum(emission.standing.shares_bps.values()) + emission.standing.burn_bps == 10_000
    assert sum(paid(emission).values()) == SCORE_MAX
    assert GONE not in {emission.standing.champion, *emission.standing.shares_bps}
