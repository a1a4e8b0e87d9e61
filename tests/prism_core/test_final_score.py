import pytest

from prism_core.outcome import NoScore, Reason, Score
from prism_core.review import Verdict
from prism_core.scoring.final import final_score

EASY, HARD = "org.g2.piqa_acc", "org.g2.hellaswag_acc"
METRICS = {"battery": {"metrics": {EASY: {"value": 0.75}, HARD: {"value": 0.25}}}}
UNSCORED = NoScore(Reason.CHALLENGE_INTERNAL)


def verdict(word):
    return Verdict(verdict=word, rationale="", reviewer="test")


def test_a_clean_run_is_paid_its_mean_accuracy():
    assert final_score(METRICS, verdict("clean"), required=[EASY, HARD]) == Score(500_000)


@pytest.mark.parametrize("word", ["suspicious", "cheat"])
def test_any_other_verdict_is_zero(word):
    assert final_score(METRICS, verdict(word), required=[EASY, HARD]) == Score(0)


def test_an_unreviewed_run_has_no_score():
    assert final_score(METRICS, None, required=[EASY, HARD]) == UNSCORED


def test_leaving_the_hard_task_out_does_not_pay():
    partial = {"battery": {"metrics": {EASY: {"value": 0.75}}}}
    assert final_score(partial, verdict("clean"), required=[EASY, HARD]) == UNSCORED
