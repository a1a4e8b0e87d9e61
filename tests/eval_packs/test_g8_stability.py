import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eval_packs.groups import g8_stability
from harness.protocol.trials import MAX_COUNT, SweepAnswer, SweepRun


def sweep(base, wide, n_params=(100, 1600)):
    grid = itertools.product(
        zip(g8_stability.WIDTHS, n_params, strict=True), g8_stability.LEARNING_RATES
    )
    return SweepAnswer(
        runs=[
            SweepRun(width=width, learning_rate=rate, n_params=size, loss=loss)
            for ((width, size), rate), loss in zip(grid, [*base, *wide], strict=True)
        ]
    )


def values(answer):
    return [metric.value for metric in g8_stability.grade_sweep(answer).values()]


def test_stability_and_slope_come_from_the_best_run_of_each_width():
    answer = sweep([9, 9, 9, 8], [9, 4, 5, None])
    assert values(answer) == pytest.approx([1 / (1 + math.log2(10)), 0.25])


def test_a_wide_build_that_does_worse_has_a_measured_slope_of_zero():
    answer = sweep([9, 9, 9, 4], [9, 9, 9, 8])
    assert values(answer) == [1, 0]
    assert g8_stability.grade_sweep(answer)[g8_stability.SLOPE].censored is None


GOOD = [9, 8, 7, 6]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (None, "not answered"),
        (SweepAnswer(runs=sweep(GOOD, GOOD).runs[:7], stopped="time ran out"), "time ran out"),
        (SweepAnswer(runs=sweep(GOOD, GOOD).runs[::4] * 4), "not those"),
        (sweep(GOOD, [None] * 4), "diverged"),
        (sweep([7] * 4, [6] * 4), "no difference"),
        (sweep(GOOD, GOOD, n_params=(100, 150)), "does not grow"),
    ],
)
def test_a_failed_sweep_scores_zero_and_says_why(answer, reason):
    assert values(answer) == [0, 0]
    assert all(reason in metric.censored for metric in g8_stability.grade_sweep(answer).values())


four_losses = st.lists(
    st.none() | st.floats(0, exclude_min=True, allow_infinity=False), min_size=4, max_size=4
)


@given(four_losses, four_losses, st.tuples(*[st.integers(1, MAX_COUNT)] * 2))
def test_any_valid_sweep_gives_finite_keys(base, wide, n_params):
    stability, slope = values(sweep(base, wide, n_params))
    assert 0 <= stability <= 1
    assert 0 <= slope < math.inf


@pytest.mark.parametrize(("spikes", "score"), [(0, 1), (1, 2 / 3), (3, 0.4)])
def test_spikes_are_counted_per_thousand_reports(spikes, score):
    losses = [3 + 0.01 * (step % 5) for step in range(2000)]
    for spike in range(spikes):
        losses[500 + 100 * spike] = 6
    assert g8_stability.spike_score(losses, []).value == pytest.approx(score)


@pytest.mark.parametrize(
    "losses",
    [
        [],
        [3] * 8 + [30],
        [3 + 8 * 0.9**step for step in range(200)],
        [3] * 50 + [3.7] + [3] * 50,
        [2, 3, 4] * 30 + [8],
    ],
    ids=["empty", "too short", "the early descent", "under 1.25 times", "within the spread"],
)
def test_what_is_not_a_spike(losses):
    assert g8_stability.spike_score(losses, []).value == 1


def test_the_larger_share_that_is_not_finite_is_taken_off():
    assert g8_stability.spike_score([3, 3, 3, None], [3, None]).value == 0.5
    assert g8_stability.spike_score([3, 3, 3, None], [3]).value == 0.75
    assert g8_stability.spike_score([None] * 20, []).value == 0
