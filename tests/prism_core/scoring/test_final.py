import random

import pytest

from benchmarks.composite import eligible_run
from prism_core.errors import PrismError
from prism_core.outcome import NoScore, Reason, Score
from prism_core.review import Similarity, Verdict
from prism_core.scoring.anchors import builtin_anchor_sets
from prism_core.scoring.composite import composite
from prism_core.scoring.final import Rule, final_score

EASY, HARD = "org.g2.piqa_acc", "org.g2.hellaswag_acc"
METRICS = {"bpb": 3.0, "battery": {"metrics": {EASY: {"value": 0.75}, HARD: {"value": 0.25}}}}
PARTIAL = METRICS | {"battery": {"metrics": {EASY: {"value": 0.75}}}}
PAID, UNSCORED = Score(500_000), NoScore(Reason.CHALLENGE_INTERNAL)
V3 = builtin_anchor_sets()[3]
BENCHMARKS, COMPOSITE = Rule("benchmarks"), Rule("composite", V3)
FULL = eligible_run(V3, 100, random.Random(0)) | {"bpb": 3.0}


def scored(metrics=METRICS, word="clean", *, rule=BENCHMARKS, required=(EASY, HARD), **options):
    verdict = word and Verdict(verdict=word, rationale="", reviewer="test")
    return final_score("id", metrics, verdict, rule=rule, required=required, **options)


def test_a_clean_run_is_paid_its_mean_accuracy():
    result = scored()
    assert (result.outcome, result.composite, result.why) == (PAID, None, None)


def test_shadow_pays_on_the_loss_and_only_reports_the_composite():
    result = scored(FULL, rule=Rule("shadow", V3))
    assert (result.outcome, result.composite.status) == (Score(250_000), "scored")


def test_composite_pays_the_lower_bound():
    expected = composite(FULL, V3, "id")
    result = scored(FULL, rule=COMPOSITE)
    assert (result.outcome, result.composite) == (Score(expected.lattice), expected)


def test_an_ineligible_or_absent_composite_is_zero():
    ineligible, absent = scored(rule=COMPOSITE), scored({"bpb": 3.0}, rule=COMPOSITE, required=())
    assert (ineligible.outcome, ineligible.composite.status) == (Score(0), "ineligible")
    assert (absent.outcome, absent.composite) == (Score(0), None)


@pytest.mark.parametrize("word", ["suspicious", "cheat"])
def test_any_other_verdict_is_zero(word):
    assert scored(word=word).outcome == Score(0)


def test_a_finding_is_zero_whatever_the_reviewer_said():
    assert scored(METRICS | {"cheatguard": {"findings": []}}).outcome == PAID
    assert scored(METRICS | {"cheatguard": {"findings": [{"code": "x"}]}}).outcome == Score(0)


def test_an_unreviewed_run_has_no_score():
    result = scored(word=None)
    assert result.outcome == UNSCORED
    assert "reviewed" in result.why


def test_a_run_without_a_loss_has_no_score_even_if_it_cheated():
    assert scored(METRICS | {"bpb": None}, "cheat").outcome == UNSCORED


def test_leaving_the_hard_task_out_does_not_pay():
    result = scored(PARTIAL)
    assert result.outcome == UNSCORED
    assert HARD in result.why


def test_a_gap_in_the_exam_does_not_excuse_a_cheat():
    assert scored(PARTIAL, "cheat", require_private=True).outcome == Score(0)


@pytest.mark.parametrize(
    ("defence", "outcome"),
    [
        ({"contamination_checked": True}, PAID),
        ({"contamination_checked": False}, UNSCORED),
        (None, UNSCORED),
    ],
)
def test_a_private_exam_can_be_required(defence, outcome):
    metrics = METRICS | {"battery": METRICS["battery"] | {"mirror_defence": defence}}
    assert scored(metrics, require_private=True).outcome == outcome


@pytest.mark.parametrize(
    ("kind", "score", "evidence", "outcome"),
    [
        ("original", 1.0, ["the same mixer"], PAID),
        ("copied", 0.1, ["the same mixer"], Score(0)),
        ("copied", 0.94, ["both use RoPE"], PAID),
        ("copied", 0.95, ["both use RoPE"], Score(0)),
        ("suspicious", 0.89, ["the same mixer"], PAID),
        ("suspicious", 0.9, ["the same mixer"], Score(0)),
        ("suspicious", 0.9, [], Score(0)),
        ("suspicious", 0.9, [" "], Score(0)),
        ("suspicious", 1.0, ["SwiGLU", "", "weight tying", "positional embeddings"], PAID),
        ("suspicious", 1.0, ["SwiGLU", "the same mixer"], Score(0)),
        ("suspicious", 1.0, ["the same property names"], Score(0)),
    ],
)
def test_a_copy_is_zero_unless_it_shares_only_tropes(kind, score, evidence, outcome):
    similarity = Similarity(kind=kind, score=score, evidence=evidence)
    assert scored(similarity=similarity).outcome == outcome


def test_a_rule_is_known_by_its_name_and_version():
    rules = {BENCHMARKS, Rule("shadow", V3), COMPOSITE, Rule("composite", builtin_anchor_sets()[2])}
    expected = {"benchmarks": 4, "shadow": 2, "composite-v3": 3, "composite-v2": 3}
    assert {rule.name: rule.version for rule in rules} == expected


@pytest.mark.parametrize(("mode", "message"), [("composite", "anchor set"), ("Shadow", "no scor")])
def test_a_rule_that_cannot_score_is_refused(mode, message):
    with pytest.raises(PrismError, match=message):
        Rule(mode)
