from hypothesis import given, settings
from hypothesis import strategies as st

from prism_core.emission.collapse import epoch_outcomes, winner_take_all
from prism_core.emission.credit import ScoreRow, credits, ranking
from prism_core.outcome import NoScore, Reason, Score
from tests.prism_core.vectors import each_case, outcome_of

A, B, C, D = HOTKEYS = [digit * 64 for digit in "abcd"]
hotkeys = st.sampled_from(HOTKEYS)
outcomes = st.builds(Score, st.integers(0, 3)) | st.builds(NoScore, st.sampled_from(Reason))
score_rows = st.lists(st.builds(ScoreRow, hotkeys, outcomes, st.booleans()), max_size=8)


@each_case(
    "emission.json",
    "emission_leaves",
    where=lambda case: case["mode"] == "wta" and case["owner_bps"] == 0,
)
def test_winner_take_all_vectors(case, expected):
    rows = [
        ScoreRow(row["hotkey"], outcome_of(row), row["weight_eligible"], row["arch_id"])
        for row in case["rows"]
    ]
    assert winner_take_all(credits(rows)) == {
        hotkey: outcome_of(fields) for hotkey, fields in expected.items()
    }


def test_ranking_is_by_score_then_hotkey():
    assert ranking({C: Score(5), B: Score(5), D: Score(9), A: Score(0)}) == [D, B, C]


def test_a_champion_who_has_left_does_not_block_the_runner_up():
    rows = [ScoreRow(key, Score(value), True) for key, value in {A: 9, B: 5, C: 4}.items()]
    assert epoch_outcomes(rows, [B, C, D]) == {
        B: Score(5),
        C: Score(0),
        D: NoScore(Reason.NOT_ATTEMPTED),
    }


@settings(max_examples=60)
@given(score_rows, st.lists(hotkeys))
def test_an_epoch_answers_every_member_and_pays_only_the_best(rows, expected):
    told = epoch_outcomes(rows, expected)
    assert list(told) == sorted(set(expected))
    payable = sorted(
        (-row.outcome.value, row.hotkey)
        for row in rows
        if row.hotkey in expected and row.weight_eligible and pays(row.outcome)
    )
    assert [(-told[key].value, key) for key in told if pays(told[key])] == payable[:1]


def pays(outcome):
    return isinstance(outcome, Score) and outcome.value > 0
