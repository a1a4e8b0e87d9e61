import numpy as np
import pytest

from eval_packs import Metric
from eval_packs.exam.questions import Question, choice_item
from eval_packs.groups.contamination import MirrorPair, defence, penalty, why_inert
from eval_packs.groups.generated.families import generate
from eval_packs.pack.items import WordItem

G2 = {
    "lambada": 0,
    "hellaswag": 4,
    "piqa": 2,
    "arc_easy": 4,
    "arc_c": 4,
    "wino": 2,
    "boolq": 2,
    "obqa": 4,
}


def pool(choices_by_metric, rows):
    def item(choices):
        word = WordItem(row=0, prompt="a", word="b", reference=("a", " b"))
        return choice_item(0, "q", ["x"] * choices, 0) if choices else word

    questions = [
        Question(group="g2", task=name, metric=name, cluster="", item=item(choices))
        for name, choices in choices_by_metric.items()
    ]
    return questions * rows


def pair(metric, public, mirror):
    return MirrorPair(
        group="g2", metric=metric, public=Metric(value=public), mirror=Metric(value=mirror)
    )


def test_doing_better_on_the_public_side_is_what_is_penalised():
    assert penalty([pair("a", 1.0, 0.625)], {"a": 0.25}) == pytest.approx(0.45)
    assert penalty([pair("a", 0.625, 1.0)], {"a": 0.25}) == 0


@pytest.mark.slow
@pytest.mark.parametrize("skill", [0.0, 0.2, 0.4, 0.7])
@pytest.mark.parametrize("shape", [G2, {"a": 2, "b": 4}, {"a": 0}], ids=["g2", "two", "one"])
def test_the_smallest_live_pool_penalises_an_honest_model_in_under_one_run_in_twenty(shape, skill):
    rows = next(n for n in range(20, 2000, 20) if not why_inert(pool(shape, n), pool(shape, n)))
    chance = {name: 1 / choices if choices else 0 for name, choices in shape.items()}
    rng = np.random.default_rng(0)

    def accuracy(name):
        return rng.binomial(rows, chance[name] + skill * (1 - chance[name])) / rows

    penalties = [
        penalty([pair(name, accuracy(name), accuracy(name)) for name in shape], chance)
        for _ in range(4000)
    ]
    assert sum(each > 0.01 for each in penalties) < 0.05 * len(penalties)


def test_the_pools_of_live_are_large_enough_for_g2_and_g4_and_not_for_g5():
    g4 = [each for each in generate("g4", b"seed", 240) if each.metric.startswith("org.")]
    g5 = pool({"natural_mcq": 4, "helmet_rag": 0}, 40)
    assert (why_inert(pool(G2, 200), pool(G2, 200)), why_inert(g4, g4)) == (None, None)
    assert "too small" in why_inert(g5, g5)


def test_an_inert_mirror_is_not_a_contamination_check():
    report = defence([], {"g2": why_inert([], pool(G2, 400))}, {})
    assert (report.contamination_checked, report.live_pairs, report.penalties) == (False, 0, {})
    assert "g2 is inert: the pack has no private rows" in report.reason
