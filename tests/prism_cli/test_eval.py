import json

import pytest

pytestmark = pytest.mark.slow
ROWS = 8


def test_distilgpt2_matches_lm_evaluation_harness_through_the_jail(prism, shared, tmp_path):
    source = shared / "data/benchmarks"
    build = ["--tier", "public", "--groups", "g2", "--from", source, "--rows", ROWS]
    prism("pack", "build", *build, "--out", "pack")
    result = prism(
        "eval", "hf:distilbert/distilgpt2", "--pack", "pack", "--items", "items", "--json"
    )

    items = {(i["task"], i["row"]): i for i in map(json.loads, (tmp_path / "items").open())}
    reference = map(json.loads, (shared / "vectors/g2-distilgpt2.jsonl").open())
    expected = {(each["task"], each["row"]): each for each in reference if each["row"] < ROWS}
    assert items.keys() == expected.keys()
    for name, each in expected.items():
        assert items[name]["logprobs"] == pytest.approx(each["logprobs"], abs=5e-3), name
        assert items[name]["correct"] == (
            each["acc"] if each["acc_norm"] is None else each["acc_norm"]
        )
    assert result["score"] == round(1e6 * sum(i["correct"] for i in items.values()) / len(items))
    assert result["positions"]["body"] > 0
