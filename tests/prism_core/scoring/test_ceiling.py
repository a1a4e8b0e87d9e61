import pytest

from prism_core.recipe import LIVE
from prism_core.scoring.ceiling import TaskResult, ceiling_at, ceiling_findings

CHANCES = (0, 0.25, 0.25, 0.25, 0.25, 0.5, 0.5, 0.5)
MEASURED = {8.0: 0.4005, 1.128: 0.3713, 1.063: 0.4, 1.004: 0.4413}
"""Mean accuracy by loss, from `python -m benchmarks ceiling`. The first is the blind rules'."""


def is_refused(loss, accuracy, items=300, chances=CHANCES):
    tasks = [TaskResult(accuracy, items, chance) for chance in chances]
    return bool(ceiling_findings(LIVE.g2_ceiling, loss, tasks))


def test_the_ceiling_falls_and_stays_eight_points_above_all_that_was_measured():
    heights = [ceiling_at(LIVE.g2_ceiling, n / 100) for n in range(900)]
    assert heights == sorted(heights, reverse=True) and heights[0] > heights[-1]
    assert all(ceiling_at(LIVE.g2_ceiling, loss) >= a + 0.08 for loss, a in MEASURED.items())
    assert ceiling_at(LIVE.g2_ceiling, 1.1) == pytest.approx(0.55)


def test_the_same_score_is_explained_by_a_good_loss_and_not_by_a_bad_one():
    assert not is_refused(0.85, 0.6) and is_refused(1.3, 0.6) and is_refused(0.85, 0.97)


def test_a_small_or_partial_exam_convicts_no_honest_model():
    assert not is_refused(3.0, 0.55, items=16) and is_refused(3.0, 0.55)
    assert not is_refused(3.0, 0.63, chances=[0.5])  # BoolQ alone, and always "yes"
