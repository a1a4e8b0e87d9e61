"""The whole battery as it is drawn and graded, without a model."""

import json

import pytest

from eval_packs import Battery, draw_exam, grade
from eval_packs.exam.battery import SECTIONS, SHARES
from eval_packs.exam.drawing import KEY_WORDS, is_drawn_with
from eval_packs.grading.marking import CAPS, inference_traces
from harness.protocol.exam import Responses
from tests.support.anchors import declared_keys

HELDOUT = [f"Text {number} is about Ada." for number in range(44)]
SILENCE = Responses(exam_sha256="", answers={})


@pytest.fixture(scope="module")
def drawn(dev_pack):
    battery = Battery.sized("dev", four_way_lambada=True, budget_s=100)
    return draw_exam(dev_pack, seed=b"seed", battery=battery, heldout=HELDOUT)


def test_a_model_that_answers_nothing_still_has_every_key_of_every_anchor_set(drawn):
    grades = grade(drawn[1], SILENCE)
    assert {key for key in grades.metrics if key.startswith("org.")} == declared_keys(0, 1, 2, 3)
    assert {grades.metrics[key].value for key in grades.chance} == {0}
    assert {metric.value for key, metric in grades.metrics.items() if ".g1." in key} == {8}
    trials = [m for key, m in grades.metrics.items() if key[4:6] in ("g6", "g7", "g8")]
    assert all(metric.censored for metric in trials)


def test_ids_are_unique_and_come_from_the_seed(drawn):
    exam, key = drawn
    assert len({request.id for request in exam.requests}) == len(exam.requests)
    assert is_drawn_with(key, b"seed") and not is_drawn_with(key, b"another")


def test_the_snapshots_texts_are_in_no_other_request(drawn):
    [curve] = [request for request in drawn[0].requests if request.kind == "curve"]
    assert len(curve.texts) == 12
    assert all(drawn[0].model_dump_json().count(text) == 1 for text in curve.texts)


def test_the_groups_share_the_whole_budget_and_running_out_is_loud(drawn):
    exam, key = drawn
    assert sum(exam.budgets_s[: len(SHARES)]) == pytest.approx(100)
    late = SILENCE.model_copy(update={"truncated_sections": [SECTIONS.index("g5")]})
    assert grade(key, late).partial_groups == ["g5"]


def test_g2_keeps_to_its_tasks_and_caps_and_asks_four_way_lambada_only_if_told(dev_pack):
    battery = Battery.sized(
        "dev", groups=["g2"], g2_tasks=["lambada", "boolq"], g2_cap=3, g2_cap_usable=5
    )
    metrics = grade(draw_exam(dev_pack, seed=b"", battery=battery)[1], SILENCE).metrics
    counts = {key: len(metric.clusters) for key, metric in metrics.items()}
    assert counts == {"org.g2.lambada_strict_acc": 5, "org.g2.boolq_acc": 3}


def test_live_has_a_hundred_items_a_generated_key_each_its_own_cluster(dev_pack):
    battery = Battery.sized("live", groups=["g3", "g4"])
    grades = grade(draw_exam(dev_pack, seed=b"", battery=battery)[1], SILENCE)
    assert (
        min(len(m.clusters) for key, m in grades.metrics.items() if key.startswith("org.")) >= 100
    )
    assert [pair.group for pair in grades.mirrors] == ["g4"] * 6


def test_key_tokens_are_names_and_numbers():
    assert KEY_WORDS.findall("In May, the A4 took 3.5 h by b52 for Zoë") == [
        " May", " A4", " 3", "5", " b52", " Zoë",
    ]  # fmt: skip


def test_traces_keep_within_their_caps_and_say_when_they_are_cut(drawn, monkeypatch):
    whole = inference_traces(*drawn, SILENCE)
    assert (whole["n_items"], whole["truncated"]) == (len(drawn[1].entries), False)
    monkeypatch.setitem(CAPS, "items_per_group", 10)
    monkeypatch.setitem(CAPS, "prompt_chars", 20)
    monkeypatch.setitem(CAPS, "bytes", 9000)
    cut = inference_traces(*drawn, SILENCE)
    assert cut["truncated"] and len(json.dumps(cut["items"])) <= 9000
    assert len({item["task"] for item in cut["items"] if item["group"] == "g2"}) == 9
    assert max(len(item.get("prompt", "")) for item in cut["items"]) == 20
