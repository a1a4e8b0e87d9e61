"""Rendering and grading against lm-evaluation-harness, on real rows."""

import json

import pytest

from eval_packs import build_pack, grade
from harness.protocol.exam import ChoicesAnswer, GenerateAnswer, Responses
from tests.eval_packs.conftest import draw_g2


@pytest.fixture(scope="module")
def vectors(shared):
    lines = (shared / "vectors/g2-distilgpt2.jsonl").read_bytes().splitlines()
    return {(row["task"], row["row"]): row for row in map(json.loads, lines)}


@pytest.fixture(scope="module")
def drawn(shared, tmp_path_factory):
    out = tmp_path_factory.mktemp("reference")
    pack = build_pack(out, tier="public", source_dir=shared / "data", rows=100)
    exam, key = draw_g2(pack, seed=b"reference", reference_logprobs=True)
    return {request.id: request for request in exam.requests}, key


def test_every_row_is_rendered_as_the_reference_renders_it(vectors, drawn):
    requests, key = drawn
    assert len(key.entries) == len(vectors) == 800
    for entry in key.entries:
        expected = vectors[entry.task, entry.row]
        pairs = [tuple(pair) for pair in expected["pairs"]]
        if entry.kind == "word":
            assert requests[entry.reference_id].pairs == pairs
        else:
            assert sorted(entry.order) == list(range(len(pairs)))
            assert requests[entry.id].pairs == [pairs[i] for i in entry.order]
            assert entry.gold == expected["gold"]


def test_the_reference_logprobs_get_the_reference_verdicts(vectors, drawn):
    _, key = drawn
    answers = {}
    for entry in key.entries:
        row = vectors[entry.task, entry.row]
        if entry.kind == "word":
            text = row["pairs"][0][1] if row["is_greedy"][0] else " xylophone"
            answers[entry.id] = GenerateAnswer(text=f"{text}.")
            answers[entry.reference_id] = ChoicesAnswer(logprobs=row["logprobs"])
        else:
            answers[entry.id] = ChoicesAnswer(logprobs=[row["logprobs"][i] for i in entry.order])

    grades = grade(key, Responses(exam_sha256="", answers=answers))

    for item in grades.items:
        row = vectors[item.task, item.row]
        assert item.correct == (row["acc"] if row["acc_norm"] is None else row["acc_norm"])
        assert item.logprobs == row["logprobs"]
    assert {name: metric.value for name, metric in grades.metrics.items()} == {
        "org.g2.lambada_strict_acc": 0.21,
        "org.g2.hellaswag_acc": 0.39,
        "org.g2.piqa_acc": 0.57,
        "org.g2.arc_easy_acc": 0.26,
        "org.g2.arc_challenge_acc": 0.24,
        "org.g2.winogrande_acc": 0.47,
        "org.g2.boolq_acc": 0.63,
        "org.g2.obqa_acc": 0.34,
    }


def test_each_task_takes_its_own_number_of_rows_by_default(shared, tmp_path):
    pack = build_pack(tmp_path, tier="public", source_dir=shared / "data", groups=["g2"])
    long = {f"g2/{name}.jsonl" for name in ("lambada", "hellaswag", "piqa", "arc_easy")}
    assert len(pack.row_counts) == 8
    assert pack.row_counts == {name: 400 if name in long else 200 for name in pack.row_counts}
