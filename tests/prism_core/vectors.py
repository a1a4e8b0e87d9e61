"""The reference cases in `tests/vectors`, as pytest parameters."""

import json
from functools import cache
from pathlib import Path

import pytest

from prism_core.outcome import NoScore, Reason, Score


@cache
def load(file):
    return json.loads((Path(__file__).parent.parent / "vectors" / file).read_bytes())["cases"]


def each_case(file, function, where=lambda case: True):
    """Run a test once for each case of a function, with its input as `case`."""
    cases = [
        pytest.param(case["input"], case["expected"], id=case["name"])
        for case in load(file)
        if case["function"] == function and where(case["input"])
    ]
    assert cases, f"{file} has no such case of {function}"
    return pytest.mark.parametrize(("case", "expected"), cases)


def outcome_of(fields):
    return Score(fields["score"]) if "score" in fields else NoScore(Reason(fields["no_score"]))
